/* queue.h - takes each job from its submission to its end.
 *
 *     queued -> running -> done, failed or cancelled
 *
 * Jobs start in order, several at a time, so that a small one does not wait for a long one. If a runner ends without a
 * result, a second runner removes its staged files. An end is announced once that is done and the end is stored.
 * Loop thread only.
 */
#pragma once

#include "jobs/job.h"

struct queue_limits {
    unsigned threads, running_jobs, queued_jobs;
};

struct queue {
    uv_loop_t *loop;
    struct store *store;
    struct queue_limits limits;
    VECTOR(struct job *) jobs; /* By id: all whose end is not stored yet. */
    unsigned running, queued, being_added, threads_in_use;
    bool stopping;
};

/* Takes up the store's unfinished jobs. On failure, nothing has started; call queue_fini all the same. */
bool queue_init(struct queue *queue, uv_loop_t *loop, struct store *store, struct queue_limits limits,
                struct error *err);
/* Ends the runners and cleans up after them. Their jobs stay in the store, to run at the next start. */
void queue_stop(struct queue *queue);
/* Once the loop has ended. */
void queue_fini(struct queue *queue);

/* `job` is NULL if the answer has a problem, or says that the key existed. */
typedef void queue_added(void *context, struct job *job, const struct store_answer *answer);
/* Copies the request. Fails at once if the queue is full. */
bool queue_submit(struct queue *queue, uid_t uid, const Drift__Submit *submit, queue_added *added, void *context,
                  struct error *err);

/* NULL if the job is another user's, or only in the store. */
struct job *queue_find(const struct queue *queue, uid_t uid, uint64_t id);
/* Does nothing to a job whose end is decided. */
void queue_cancel(struct job *job);
/* Tries again to store the ends that the store refused, as on a full disk. */
void queue_retry_saves(struct queue *queue);
bool queue_is_idle(const struct queue *queue);

/* The threads for a job that starts now: all that are free, and at least an equal share. */
unsigned queue_thread_grant(const struct queue *queue);
