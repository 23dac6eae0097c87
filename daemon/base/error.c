#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The cause matters most, so a long context gives way to it. Either may point into err->text. */
PRINTF_LIKE(3, 0) static void compose(struct error *err, const char *cause, const char *format, va_list args)
{
    char context[ERROR_TEXT_MAX], tail[ERROR_TEXT_MAX * 3 / 4] = "";

    vsnprintf(context, sizeof context, format, args);
    if (*cause)
        snprintf(tail, sizeof tail, ": %.*s", (int)sizeof tail - 3, cause);
    size_t tail_size = strlen(tail) + 1, kept = strnlen(context, ERROR_TEXT_MAX - tail_size);
    memcpy(err->text, context, kept);
    memcpy(err->text + kept, tail, tail_size);
}

bool error_set(struct error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, "", format, args);
    va_end(args);
    err->errno_value = 0;
    return false;
}

bool error_errno(struct error *err, const char *format, ...)
{
    char reason[128];
    va_list args;

    err->errno_value = errno;
    va_start(args, format);
    compose(err, strerror_r(err->errno_value, reason, sizeof reason), format, args);
    va_end(args);
    return false;
}

bool error_prefix(struct error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, err->text, format, args);
    va_end(args);
    return false;
}
