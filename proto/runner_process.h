/* runner_process.h - what the daemon and a runner agree on beside their messages: how it starts, and how it ends. */
#pragma once

#define RUNNER_FLAG "--runner"

enum {
    RUNNER_SOCKET_FD = 3,
    /* Without memory there is no building a report, so the exit status says it. */
    RUNNER_EXIT_NO_MEMORY = 71,
    RUNNER_EXIT_MEMORY_LIMIT = 72,
    RUNNER_EXIT_NOT_STARTED = 73,
};
