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

/* Ends the process if it holds more than this, unless that is 0. Call it several times a second. An rlimit would count
 * address space that is never touched, and sbatch would hand it on to the cluster's nodes. */
void runner_check_memory(unsigned limit_mb);
