/* number.h - numbers to and from text, exactly as Python does it, in any locale. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The room that the formatters need. They may scribble on all of it, and add no NUL. */
enum { NUMBER_TEXT_MAX = 48 };

/* The shortest digits that read back: 1.0, 0.0001, 1e-05, 1.5e+22, nan, inf, -inf. Returns the length. */
size_t double_format(char *text, double number);
size_t int_format(char *text, int64_t number);

/* Reads a decimal number, "nan", "inf" or "infinity" with correct rounding. Returns where it ends,
 * or NULL if none starts at `text`. */
const char *double_parse(const char *text, const char *end, double *number);

#ifdef __cplusplus
}
#endif
