/* runner.h - `driftd --runner`: the process that does one job.
 *
 * It reads one Assignment from its socket, writes Reports, and ends when the job does or the socket closes.
 */
#pragma once

#define RUNNER_FLAG "--runner"

enum {
    RUNNER_SOCKET_FD = 3,
    /* Without memory there is no building a report, so the exit status says it. */
    RUNNER_EXIT_NO_MEMORY = 71,
    RUNNER_EXIT_MEMORY_LIMIT = 72,
    RUNNER_EXIT_NOT_STARTED = 73,
};

/* Returns the exit status. */
int runner_main(void);
