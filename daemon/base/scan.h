/* scan.h - the lines, words and numbers of text that programs print. */
#pragma once

#include "base/str.h"

static inline bool is_blank(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static inline bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

struct str scan_trim(struct str text);
/* Of the line that holds the byte at `offset`, from 1. */
size_t scan_line_number(struct str text, size_t offset);

/* These remove what they return from `rest`. */

/* What precedes the separator, or all that is left. The separator goes too. */
struct str scan_until(struct str *rest, char separator);
/* Empty when no word is left. */
struct str scan_word(struct str *rest);
/* Possibly none. */
struct str scan_digits(struct str *rest);
/* False, and removes nothing, unless `rest` starts with the prefix. */
bool scan_prefix(struct str *rest, struct str prefix);

/* Whether the whole text is a finite decimal number. */
bool scan_number(struct str text, double *number);
/* The same for the start of the text, as in "400 Gb/sec". */
bool scan_leading_number(struct str text, double *number);

/* Whether the whole text is true, false, 1 or 0, in any case. Empty text is false. */
bool scan_flag(struct str text, bool *flag);

/* In place, removes ANSI escapes, ends every line with '\n' alone, and makes plain the no-break spaces that a web page
 * leaves in copied text. Returns the new length. */
size_t scan_clean(char *text, size_t length);
