/* error.h - a message for the user that gathers context on its way up.
 *
 * Each function returns false, so that `return error_set(...)` reports and fails in one line.
 */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

enum { ERROR_TEXT_MAX = 2048 };

struct error {
    char text[ERROR_TEXT_MAX];
    int errno_value; /* The system's reason, or 0. */
};

bool error_set(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
/* "<message>: <the text of errno>". */
bool error_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
/* "<message>: <what the error said before>". */
bool error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
