/* percent.h - a relative error as a person reads it. */
#pragma once

enum { PERCENT_TEXT_MAX = 32 };

/* "31%", "2.9%", or "3.1e-06" for what is too small for a percentage. Returns `text`. */
const char *percent_format(char text[PERCENT_TEXT_MAX], double error);
#define PERCENT_TEXT(error) percent_format((char[PERCENT_TEXT_MAX]){0}, error)
