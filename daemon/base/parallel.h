/* parallel.h - what the engine knows of threads: a loop whose turns may run side by side.
 *
 * The runner's pool implements it. NULL stands for "no threads", which tests and fuzzers use.
 */
#pragma once

#include <stddef.h>

/* `worker` is below parallel_workers() and names the thread, so it can index scratch memory. No
 * two turns of one loop run on one worker at the same time. */
typedef void parallel_task(void *context, size_t index, unsigned worker);

struct parallel {
    unsigned workers;
    void (*run)(struct parallel *parallel, size_t count, parallel_task *task, void *context);
};

static inline unsigned parallel_workers(const struct parallel *parallel)
{
    return parallel ? parallel->workers : 1;
}

/* Runs task(context, i, worker) for each i below `count`, and returns when all have ended. Turns
 * start in the order of their index. A turn may run a loop of its own, which idle workers join
 * once the outer loop has no turns left to start. */
static inline void parallel_for(struct parallel *parallel, size_t count, parallel_task *task, void *context)
{
    if (parallel) {
        parallel->run(parallel, count, task, context);
        return;
    }
    for (size_t i = 0; i < count; i++)
        task(context, i, 0);
}
