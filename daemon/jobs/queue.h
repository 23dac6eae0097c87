/* queue.h - takes each job from its submission to its end.
 *
 *     queued -> running -> done, failed or cancelled
 *
 * The scheduler says when a job starts, and its share of threads from then on. If a runner ends without a
 * result, a second runner removes its staged files. An end is announced once that is done and the end is stored.
 * Loop thread only.
 */
#pragma once

#include "jobs/job.h"
#include "jobs/process.h"

/* Of the requests of one user's unfinished jobs, together. */
enum { USER_REQUEST_BYTES_MAX = 64 << 20 };

struct queue {
    struct launcher *launcher;
    struct store *store;
    struct scheduler scheduler;
    VECTOR(struct job *) jobs; /* By id: all whose end is not stored yet. */
    bool stopping;
};

/* Takes up the store's unfinished jobs. On failure, nothing has started; call queue_fini all the same. */
bool queue_init(struct queue *queue, struct launcher *launcher, struct store *store, const struct limits *limits,
                struct error *err);
/* Starts what may start and shares out the threads. Needed from outside only when the limits have changed. */
void queue_schedule(struct queue *queue);
/* Ends the runners and cleans up after them. Their jobs stay in the store, to run at the next start. */
void queue_stop(struct queue *queue);
/* Once the loop has ended. */
void queue_fini(struct queue *queue);

/* `job` is NULL if the answer has a problem, or says that the key existed. */
typedef void queue_added(void *context, struct job *job, const struct store_answer *answer);
/* Copies the request. Fails at once if the queue is full. */
bool queue_submit(struct queue *queue, struct identity *owner, const Drift__Submit *submit, queue_added *added,
                  void *context, struct error *err);

/* NULL if the job is another user's, or only in the store. `uid` may be ANY_USER. */
struct job *queue_find(const struct queue *queue, uid_t uid, uint64_t id);
/* Does nothing to a job whose end is decided. */
void queue_cancel(struct job *job);
/* Call often. Ends the jobs that are over their time, and tries again to store the ends that a full disk refused. */
void queue_keep_house(struct queue *queue);
bool queue_is_idle(const struct queue *queue);
