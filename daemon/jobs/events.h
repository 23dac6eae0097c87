/* events.h - telling subscribers about jobs.
 *
 * No event is ever queued. A watch remembers how much of its job the subscriber has seen, and the difference is sent
 * when the loop has time and the subscriber has room. So a slow subscriber gets fewer events and costs no more memory,
 * and a crowd of them does not delay an answer. Loop thread only.
 */
#pragma once

#include "jobs/job.h"

enum {
    /* A subscriber that is not reading is dropped when this many of its jobs have ended, since they stay in memory.
     * A large job counts once more for each ENDED_JOB_BYTES that it holds. */
    SUBSCRIBER_ENDED_JOBS_MAX = 256,
    ENDED_JOB_BYTES = 256 << 10,
    USER_WATCHES_MAX = 1 << 19,
};

struct subscriber;

/* None of these may end the subscriber before it returns. */
struct subscriber_handlers {
    void (*put)(struct subscriber *subscriber, const Drift__Response *response);
    void (*flush)(struct subscriber *subscriber);
    bool (*is_congested)(const struct subscriber *subscriber);
    void (*drop)(struct subscriber *subscriber, const char *reason);
};

struct dispatcher {
    uv_timer_t timer;
    TAILQ_HEAD(, account) behind; /* Those with a subscriber that is. */
};

struct subscriber {
    struct dispatcher *dispatcher;
    struct account *account;
    const struct subscriber_handlers *handlers;
    TAILQ_HEAD(watch_list, job_watch) watches, changed;
    size_t ended_count;
    bool is_behind, dropped;
    TAILQ_ENTRY(subscriber) link;
};

void dispatcher_init(struct dispatcher *dispatcher, uv_loop_t *loop);
/* Once it has no subscribers. */
void dispatcher_close(struct dispatcher *dispatcher);

void subscriber_init(struct subscriber *subscriber, struct dispatcher *dispatcher, struct account *account,
                     const struct subscriber_handlers *handlers);
/* Drops its watches. */
void subscriber_fini(struct subscriber *subscriber);

/* Sends the job as it is, then its changes until it ends. The events carry `request_id`. */
void subscriber_watch(struct subscriber *subscriber, struct job *job, uint64_t request_id);
/* The one event of a job that has ended and is no longer in memory. */
void subscriber_send_record(struct subscriber *subscriber, Drift__Job *record, uint64_t request_id);
/* Sends what it can now. Call it when the subscriber has room again. */
void subscriber_catch_up(struct subscriber *subscriber);

/* After any change to a job. */
void events_announce(struct job *job);
