#include "jobs/scheduler.h"

#include <stdlib.h>

#include "base/alloc.h"

struct account *account_acquire(struct scheduler *scheduler, uid_t uid)
{
    struct account *account = LIST_FIRST(&scheduler->accounts);

    while (account && account->uid != uid)
        account = LIST_NEXT(account, link);
    if (!account) {
        account = xcalloc(1, sizeof *account);
        account->uid = uid;
        for (enum job_phase phase = 0; phase < PHASE_COUNT; phase++)
            TAILQ_INIT(&account->slots[phase]);
        STAILQ_INIT(&account->unread);
        TAILQ_INIT(&account->behind);
        LIST_INSERT_HEAD(&scheduler->accounts, account, link);
    }
    account->references++;
    return account;
}

void account_release(struct account *account)
{
    if (--account->references)
        return;
    LIST_REMOVE(account, link);
    free(account);
}

void scheduler_move(struct scheduler *scheduler, struct slot *slot, enum job_phase phase)
{
    struct account *account = slot->account;

    if (slot->phase != PHASE_OUT) {
        TAILQ_REMOVE(&account->slots[slot->phase], slot, link);
        account->counts[slot->phase]--;
        scheduler->counts[slot->phase]--;
    }
    slot->phase = phase;
    slot->threads = 0;
    if (phase != PHASE_OUT) {
        TAILQ_INSERT_TAIL(&account->slots[phase], slot, link);
        account->counts[phase]++;
        scheduler->counts[phase]++;
    }
    if (phase == PHASE_WORKING)
        account->last_turn = ++scheduler->turns;
}

unsigned scheduler_user_threads(const struct scheduler *scheduler)
{
    const struct limits *limits = scheduler->limits;

    return limits->threads_per_user ? MIN(limits->threads_per_user, limits->threads) : limits->threads;
}

static struct slot *first_ready(const struct account *account)
{
    return TAILQ_FIRST(&account->slots[account->counts[PHASE_RESUMING] ? PHASE_RESUMING : PHASE_QUEUED]);
}

static bool goes_before(const struct account *one, const struct account *other)
{
    if (one->counts[PHASE_WORKING] != other->counts[PHASE_WORKING])
        return one->counts[PHASE_WORKING] < other->counts[PHASE_WORKING];
    return one->last_turn < other->last_turn;
}

struct slot *scheduler_next(const struct scheduler *scheduler)
{
    const struct limits *limits = scheduler->limits;
    const struct account *best = NULL, *account;
    unsigned working = scheduler->counts[PHASE_WORKING], users = 0;

    LIST_FOREACH (account, &scheduler->accounts, link) {
        users += first_ready(account) || account->counts[PHASE_WORKING];
        if (first_ready(account) && (!best || goes_before(account, best)))
            best = account;
    }
    if (!best || (limits->max_running_jobs && working >= limits->max_running_jobs))
        return NULL;
    /* A job takes at least one thread, so a user's jobs must not outnumber their share. */
    unsigned own = best->counts[PHASE_WORKING];
    bool has_room =
        working < limits->threads && own * users < limits->threads && own < scheduler_user_threads(scheduler);
    return !own || has_room ? first_ready(best) : NULL;
}

static void share_between_users(struct scheduler *scheduler)
{
    unsigned used = scheduler->counts[PHASE_WORKING], most = scheduler_user_threads(scheduler);
    struct account *account;

    LIST_FOREACH (account, &scheduler->accounts, link) {
        account->threads = account->counts[PHASE_WORKING];
    }
    /* Like water: each round raises those who are lowest. */
    for (unsigned level = 1; level < most && used && used < scheduler->limits->threads; level++) {
        LIST_FOREACH (account, &scheduler->accounts, link) {
            if (account->threads == level && used < scheduler->limits->threads) {
                account->threads++;
                used++;
            }
        }
    }
}

void scheduler_share(struct scheduler *scheduler)
{
    struct account *account;
    struct slot *slot;

    share_between_users(scheduler);
    LIST_FOREACH (account, &scheduler->accounts, link) {
        unsigned threads = account->threads, slots = account->counts[PHASE_WORKING];

        TAILQ_FOREACH (slot, &account->slots[PHASE_WORKING], link) {
            slot->threads = (threads + slots - 1) / MAX(slots, 1);
            threads -= slot->threads;
            slots--;
        }
    }
}
