#include "base/percent.h"

#include <stdio.h>

const char *percent_format(char text[PERCENT_TEXT_MAX], double error)
{
    if (error >= 0.0995)
        snprintf(text, PERCENT_TEXT_MAX, "%.0f%%", 100 * error);
    else if (error >= 1e-4 || error == 0)
        snprintf(text, PERCENT_TEXT_MAX, "%.2g%%", 100 * error);
    else
        snprintf(text, PERCENT_TEXT_MAX, "%.1e", error);
    return text;
}
