/* clock.h - the time in milliseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t timespec_ms(struct timespec time)
{
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

/* CLOCK_REALTIME for dates, CLOCK_MONOTONIC for durations. */
static inline int64_t clock_ms(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return timespec_ms(now);
}
