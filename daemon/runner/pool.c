/* Idle workers take turns from the oldest loop, so whole ranks come first and parts of a rank only
 * when no rank is left. A worker that waits for its own loop helps only with loops nested deeper,
 * which keeps one worker from holding two turns of a loop, and bounds its stack.
 */
#include "runner/pool.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/macros.h"

enum { WORKER_STACK_SIZE = 8 << 20 }; /* Not left to `ulimit -s`. */

struct loop {
    parallel_task *task;
    void *context;
    size_t count, started, ended;
    unsigned depth;
    struct loop *next;
};

struct worker {
    struct pool *pool;
    pthread_t thread;
    unsigned index;
};

struct pool {
    struct parallel parallel;
    struct worker *workers;
    pthread_mutex_t lock; /* Guards all below, and the loops. */
    pthread_cond_t changed;
    struct loop *loops;        /* Those with turns left to start, oldest first. */
    unsigned started, allowed; /* Workers, with worker 0. */
    bool stopping;
};

static _Thread_local unsigned this_worker, this_depth;

static struct loop *find_loop(const struct pool *pool, unsigned least_depth)
{
    struct loop *loop = pool->loops;

    while (loop && loop->depth < least_depth)
        loop = loop->next;
    return loop;
}

static struct loop **link_to(struct pool *pool, const struct loop *loop)
{
    struct loop **link = &pool->loops;

    while (*link && *link != loop)
        link = &(*link)->next;
    return link;
}

/* Called with the lock held, which it drops while the task runs. */
static void take_turn(struct pool *pool, struct loop *loop)
{
    size_t index = loop->started++;
    unsigned outer_depth = this_depth;

    if (loop->started == loop->count)
        *link_to(pool, loop) = loop->next;
    pthread_mutex_unlock(&pool->lock);
    this_depth = loop->depth + 1;
    loop->task(loop->context, index, this_worker);
    this_depth = outer_depth;
    pthread_mutex_lock(&pool->lock);
    if (++loop->ended == loop->count)
        pthread_cond_broadcast(&pool->changed);
}

static void run_loop(struct parallel *parallel, size_t count, parallel_task *task, void *context)
{
    struct pool *pool = CONTAINER_OF(parallel, struct pool, parallel);
    struct loop own = {.task = task, .context = context, .count = count, .depth = this_depth};

    if (count == 0)
        return;
    pthread_mutex_lock(&pool->lock);
    *link_to(pool, NULL) = &own;
    if (count > 1)
        pthread_cond_broadcast(&pool->changed);
    while (own.ended < count) {
        struct loop *loop = own.started < count ? &own : find_loop(pool, own.depth + 1);
        if (loop)
            take_turn(pool, loop);
        else
            pthread_cond_wait(&pool->changed, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
}

static void *work(void *argument)
{
    const struct worker *worker = argument;
    struct pool *pool = worker->pool;

    this_worker = worker->index;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        if (pool->loops && worker->index < pool->allowed)
            take_turn(pool, pool->loops);
        else
            pthread_cond_wait(&pool->changed, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

void pool_allow(struct parallel *parallel, unsigned allowed)
{
    struct pool *pool = CONTAINER_OF(parallel, struct pool, parallel);
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_SIZE);
    pthread_mutex_lock(&pool->lock);
    pool->allowed = MIN(allowed, parallel->workers);
    for (; pool->started < pool->allowed && !pool->stopping; pool->started++) {
        struct worker *worker = &pool->workers[pool->started];

        *worker = (struct worker){.pool = pool, .index = pool->started};
        if (pthread_create(&worker->thread, &attributes, work, worker) != 0)
            break;
    }
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    pthread_attr_destroy(&attributes);
}

struct parallel *pool_create_elastic(unsigned most, unsigned allowed)
{
    struct pool *pool = xcalloc(1, sizeof *pool);

    pool->parallel = (struct parallel){.workers = MAX(most, 1), .run = run_loop};
    pool->workers = xcalloc(pool->parallel.workers, sizeof *pool->workers);
    pool->started = 1;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    pool_allow(&pool->parallel, allowed);
    return &pool->parallel;
}

struct parallel *pool_create(unsigned workers)
{
    return pool_create_elastic(workers, workers);
}

void pool_rest(struct parallel *parallel)
{
    struct pool *pool = CONTAINER_OF(parallel, struct pool, parallel);

    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    unsigned started = pool->started;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 1; i < started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_mutex_lock(&pool->lock);
    pool->stopping = false;
    pool->started = 1;
    pthread_mutex_unlock(&pool->lock);
}

void pool_destroy(struct parallel *parallel)
{
    if (!parallel)
        return;
    struct pool *pool = CONTAINER_OF(parallel, struct pool, parallel);
    pool_rest(parallel);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool->workers);
    free(pool);
}
