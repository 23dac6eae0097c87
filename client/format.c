#include "client/format.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <time.h>

#include "base/macros.h"

const char *format_duration(char text[FORMATTED_SIZE], int64_t milliseconds)
{
    int64_t seconds = milliseconds / 1000;

    if (seconds < 1)
        snprintf(text, FORMATTED_SIZE, "%d ms", (int)MAX(milliseconds, 0));
    else if (seconds < 10 && milliseconds % 1000)
        snprintf(text, FORMATTED_SIZE, "%.1f s", (double)milliseconds / 1000);
    else if (seconds < 60)
        snprintf(text, FORMATTED_SIZE, "%d s", (int)seconds);
    else if (seconds < 3600)
        snprintf(text, FORMATTED_SIZE, "%d min %d s", (int)seconds / 60, (int)seconds % 60);
    else
        snprintf(text, FORMATTED_SIZE, "%" PRId64 " h %d min", seconds / 3600, (int)(seconds / 60 % 60));
    return text;
}

const char *format_time(char text[FORMATTED_SIZE], int64_t since_epoch_ms)
{
    time_t seconds = since_epoch_ms / 1000;
    struct tm local = {0};

    localtime_r(&seconds, &local);
    strftime(text, FORMATTED_SIZE, "%Y-%m-%d %H:%M:%S", &local);
    return text;
}

const char *format_user(char text[FORMATTED_SIZE], uid_t uid)
{
    const struct passwd *user = getpwuid(uid);

    if (user)
        snprintf(text, FORMATTED_SIZE, "%s", user->pw_name);
    else
        snprintf(text, FORMATTED_SIZE, "%u", uid);
    return text;
}
