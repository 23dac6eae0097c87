/* format.h - counts, times and users as a person reads them. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/count_text.h"

/* These return `text`. */
enum { FORMATTED_SIZE = 32 };
const char *format_duration(char text[FORMATTED_SIZE], int64_t milliseconds);
const char *format_time(char text[FORMATTED_SIZE], int64_t since_epoch_ms);
/* The name, or the number where there is none. */
const char *format_user(char text[FORMATTED_SIZE], uid_t uid);
#define USER_TEXT(uid) format_user((char[FORMATTED_SIZE]){0}, uid)
#define DURATION_TEXT(milliseconds) format_duration((char[FORMATTED_SIZE]){0}, milliseconds)
#define TIME_TEXT(since_epoch_ms) format_time((char[FORMATTED_SIZE]){0}, since_epoch_ms)
