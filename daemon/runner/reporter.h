/* reporter.h - tells the daemon what the workers do, at most twenty times a second however often they call.
 *
 * Its thread also reads the socket, fits the pool to the shares that come, and ends the process at once when the daemon
 * has gone or the memory limit is passed.
 */
#pragma once

#include "engine/job/env.h"
#include "proto/frame.h"
#include "proto/message.h"

/* The longest text of a message or a result, in bytes. */
enum { REPORT_TEXT_MAX = 4096 };

struct reporter;

struct reporter_setup {
    int socket;
    struct frame_reader *reader; /* With whatever came after the assignment. */
    struct parallel *pool;
    double last_pass_share;
    unsigned memory_limit_mb;
};

struct reporter *reporter_create(struct reporter_setup setup, struct error *err);
struct job_observer reporter_observer(struct reporter *reporter);
/* Sends it at once, unless it is as it was. */
void reporter_tell_slurm(struct reporter *reporter, const Drift__SlurmStatus *status);
/* Sends what is still unsent. The workers must have ended. */
void reporter_destroy(struct reporter *reporter);
