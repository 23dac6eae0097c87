/* bar.h - the progress bar: one line of standard error, drawn only on a terminal. */
#pragma once

#include "base/alloc.h"
#include "proto/message.h"

struct bar {
    bool enabled, visible;
    uint64_t job_id;
    Drift__JobState state;
    uint32_t percent;
    char stage[32];
    char slurm[96]; /* Its job id, and why it waits. Empty for a local job. */
    VECTOR(bool) unit_has_ended;
    size_t ended_units;
    /* By the monotonic clock. The pace between the first figure seen and the latest gives the time left. */
    int64_t first_ms, latest_ms, drawn_ms;
    uint32_t first_percent;
};

void bar_init(struct bar *bar);
/* Erases it too. */
void bar_fini(struct bar *bar);

void bar_take_job(struct bar *bar, const Drift__Job *job, int64_t now_ms);
void bar_take_progress(struct bar *bar, const Drift__Progress *progress, int64_t now_ms);

/* Negative until there is a pace to go by. */
int64_t bar_time_left_ms(const struct bar *bar, int64_t now_ms);

void bar_draw(struct bar *bar, int64_t now_ms);
/* Before anything else is printed. */
void bar_erase(struct bar *bar);
