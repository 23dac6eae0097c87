/* scheduler.h - who may work, and with how many threads. It only counts and decides; the queue acts.
 *
 * Threads are shared equally between the users who have work, then between each user's jobs, and the shares of jobs
 * that already run shrink and grow. A user with nothing running never waits for other users' jobs, so the threads in
 * use exceed the budget when there are more jobs than threads, by one for each such user. Loop thread only.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "jobs/limits.h"

enum job_phase {
    PHASE_OUT,      /* Ending, or ended. */
    PHASE_ARRIVING, /* Being stored. */
    PHASE_QUEUED,
    PHASE_WORKING,
    PHASE_WAITING,  /* It has a process but needs no threads. */
    PHASE_RESUMING, /* It was waiting or begins anew, and needs threads again. */
    PHASE_COUNT,
};

/* A job's place. Start with all zeros and an account. */
struct slot {
    struct account *account;
    enum job_phase phase;
    unsigned threads; /* Its share, while it works. */
    TAILQ_ENTRY(slot) link;
};

/* What one user has of the daemon. It exists while it has references. */
struct account {
    uid_t uid;
    unsigned references;
    LIST_ENTRY(account) link;

    TAILQ_HEAD(, slot) slots[PHASE_COUNT];
    unsigned counts[PHASE_COUNT], threads;
    uint64_t last_turn;

    /* Counted here by those who limit them. */
    unsigned connections, lists_pending, reads_pending, history_calls;
    size_t request_bytes, buffered_bytes, watches;
    STAILQ_HEAD(, pending_call) unread; /* Calls that wait for their turn to read a job from the store. */

    /* The dispatcher's (events.h). */
    TAILQ_HEAD(, subscriber) behind;
    TAILQ_ENTRY(account) of_dispatcher;
};

/* Start with all zeros and the limits, whose `threads` is not 0. */
struct scheduler {
    const struct limits *limits;
    LIST_HEAD(, account) accounts;
    unsigned counts[PHASE_COUNT];
    uint64_t turns;
};

struct account *account_acquire(struct scheduler *scheduler, uid_t uid);
void account_release(struct account *account);

void scheduler_move(struct scheduler *scheduler, struct slot *slot, enum job_phase phase);
/* The slot that should start to work now, or NULL. */
struct slot *scheduler_next(const struct scheduler *scheduler);
/* Sets the threads of every working slot and account. */
void scheduler_share(struct scheduler *scheduler);
/* The most threads that one user can have. */
unsigned scheduler_user_threads(const struct scheduler *scheduler);
