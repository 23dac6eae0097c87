#include "base/count_text.h"

#include <inttypes.h>
#include <stdio.h>

const char *format_count(char text[COUNT_TEXT_MAX], uint64_t count)
{
    char digits[COUNT_TEXT_MAX], *out = text;
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);

    for (int i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    *out = '\0';
    return text;
}
