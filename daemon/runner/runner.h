/* runner.h - `driftd --runner`: the process that does one job.
 *
 * It reads one Assignment from its socket, writes Reports, and ends when the job does or the socket closes.
 */
#pragma once

/* Returns the exit status. */
int runner_main(void);
