/* child.h - a runner process, seen from the daemon. Loop thread only. */
#pragma once

#include <uv.h>

#include "proto/message.h"

struct child;

struct child_handlers {
    /* Refusing a report ends the runner. */
    bool (*report)(void *context, const Drift__Report *report, struct error *err);
    /* Called once, from the loop, and the child must not be used afterwards. `problem` is NULL if the runner sent its
     * result, and otherwise says what became of it. */
    void (*ended)(void *context, const char *problem);
};

/* A runner that only cleans is given a few seconds. If the process cannot be started, `ended` says so. */
struct child *child_start(uv_loop_t *loop, const Drift__Assignment *assignment, const struct child_handlers *handlers,
                          void *context);

/* A result that is already on its way still arrives. A process that hangs in the kernel, as on a dead mount, is given
 * up after a few seconds. */
void child_kill(struct child *child);
