/* process.h - starting a runner's process as a given user, and killing it.
 *
 * A private daemon does so itself, and only as its own user. A shared one asks its spawner. Loop thread only.
 */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "jobs/identity.h"

struct process;

struct launcher {
    uv_loop_t *loop;
    int spawner; /* Its socket, or -1 in a private daemon. */
    uv_poll_t poll;
    void (*lost)(struct launcher *launcher);
    bool is_lost;
    uint64_t last_token;
    unsigned awaited;
    LIST_HEAD(, process) processes;
    STAILQ_HEAD(, order) unsent;
};

/* Takes the spawner's socket. `lost` is called if the spawner dies, which its runners do with it. */
void launcher_init(struct launcher *launcher, uv_loop_t *loop, int spawner, void (*lost)(struct launcher *launcher));
/* Once every process has exited or is abandoned. The loop must run once more. */
void launcher_close(struct launcher *launcher);
/* Whether this launcher's runners can be that user's at all. */
bool launcher_serves(const struct launcher *launcher, uid_t uid);

struct process_end {
    int status, signal;
    int errno_value; /* Why it never began, or 0. */
};

/* From the loop. The process must not be used afterwards. */
typedef void process_exited(void *context, struct process_end end);

/* Takes `socket`, which becomes the runner's. NULL on failure, with errno set. */
struct process *process_start(struct launcher *launcher, const struct identity *identity, int socket,
                              process_exited *exited, void *context);
void process_kill(struct process *process);
/* For one that will not die: it is reaped if it ever does, but nobody is told and the daemon does not stay for it. */
void process_abandon(struct process *process);
