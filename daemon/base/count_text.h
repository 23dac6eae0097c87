/* count_text.h - a count as a person reads it. */
#pragma once

#include <stdint.h>

enum { COUNT_TEXT_MAX = 32 };

/* "12,345". Returns `text`. */
const char *format_count(char text[COUNT_TEXT_MAX], uint64_t count);
#define COUNT_TEXT(count) format_count((char[COUNT_TEXT_MAX]){0}, count)

/* The ending of a noun that follows the count. */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}
