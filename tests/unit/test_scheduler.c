#include "base/macros.h"
#include "jobs/scheduler.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum { USERS = 5, SLOTS = 40 };

struct hall {
    struct limits limits;
    struct scheduler scheduler;
    struct slot slots[SLOTS]; /* Slot i is user i % USERS's. */
};

static void open_hall(struct hall *hall, struct limits limits)
{
    *hall = (struct hall){.limits = limits, .scheduler.limits = &hall->limits};
    for (unsigned i = 0; i < SLOTS; i++)
        hall->slots[i].account = account_acquire(&hall->scheduler, i % USERS);
}

static void close_hall(struct hall *hall)
{
    for (unsigned i = 0; i < SLOTS; i++)
        account_release(hall->slots[i].account);
    assert_null(LIST_FIRST(&hall->scheduler.accounts));
}

static void move(struct hall *hall, size_t index, enum job_phase phase)
{
    scheduler_move(&hall->scheduler, &hall->slots[index], phase);
    for (struct slot *slot; (slot = scheduler_next(&hall->scheduler));)
        scheduler_move(&hall->scheduler, slot, PHASE_WORKING);
    scheduler_share(&hall->scheduler);
}

TEST(threads_are_split_between_users_and_then_between_their_jobs)
{
    struct hall hall;

    open_hall(&hall, (struct limits){.threads = 12});
    move(&hall, 0, PHASE_QUEUED);
    assert_int_equal(hall.slots[0].threads, 12);
    move(&hall, USERS, PHASE_QUEUED);
    move(&hall, 1, PHASE_QUEUED);
    assert_true(hall.slots[0].threads == 3 && hall.slots[USERS].threads == 3 && hall.slots[1].threads == 6);
    move(&hall, 1, PHASE_OUT);
    assert_true(hall.slots[0].threads == 6 && hall.slots[USERS].threads == 6);
    close_hall(&hall);
}

TEST(a_waiting_job_holds_nothing_and_resumes_before_queued_ones)
{
    struct hall hall;

    open_hall(&hall, (struct limits){.threads = 1});
    for (size_t job = 0; job < 3; job++)
        move(&hall, job * USERS, PHASE_QUEUED);
    move(&hall, 0, PHASE_WAITING);
    assert_true(hall.slots[0].threads == 0 && hall.slots[USERS].threads == 1);
    move(&hall, 0, PHASE_RESUMING);
    assert_int_equal(hall.slots[0].phase, PHASE_RESUMING);
    move(&hall, USERS, PHASE_OUT);
    assert_true(hall.slots[0].threads == 1 && hall.slots[(size_t)2 * USERS].phase == PHASE_QUEUED);
    close_hall(&hall);
}

TEST(under_a_cap_on_running_jobs_users_take_turns)
{
    struct hall hall;

    open_hall(&hall, (struct limits){.threads = 8, .max_running_jobs = 1});
    move(&hall, 0, PHASE_QUEUED);
    move(&hall, USERS, PHASE_QUEUED);
    move(&hall, 1, PHASE_QUEUED);
    move(&hall, 0, PHASE_OUT);
    assert_true(hall.slots[1].threads == 8 && hall.slots[USERS].phase == PHASE_QUEUED);
    close_hall(&hall);
}

static void check_promises(const struct hall *hall)
{
    unsigned most = scheduler_user_threads(&hall->scheduler), total = 0, users = 0, by_user[USERS] = {0};

    for (size_t i = 0; i < SLOTS; i++) {
        assert_int_equal(hall->slots[i].threads > 0, hall->slots[i].phase == PHASE_WORKING);
        by_user[i % USERS] += hall->slots[i].threads;
    }
    for (size_t user = 0; user < USERS; user++) {
        const struct account *account = hall->slots[user].account;

        assert_true(by_user[user] == account->threads && account->threads <= most);
        assert_true(account->threads || !(account->counts[PHASE_QUEUED] + account->counts[PHASE_RESUMING]));
        total += account->threads;
        users += account->threads > 0;
    }
    assert_in_range(total, MIN(hall->limits.threads, users * most),
                    MAX(hall->limits.threads, hall->scheduler.counts[PHASE_WORKING]));
    assert_true(total < hall->limits.threads + USERS);
}

TEST(whatever_happens_nobody_starves_no_thread_idles_and_the_limits_hold)
{
    static const enum job_phase next[] = {[PHASE_OUT] = PHASE_QUEUED,
                                          [PHASE_WORKING] = PHASE_WAITING,
                                          [PHASE_WAITING] = PHASE_RESUMING,
                                          [PHASE_RESUMING] = PHASE_OUT};
    uint64_t seed = 1;

    for (unsigned round = 0; round < 100; round++) {
        struct hall hall;

        open_hall(&hall, (struct limits){.threads = 1 + round % 17, .threads_per_user = round % 6});
        for (int step = 0; step < 300; step++) {
            size_t index = random_below(&seed, 1 + random_below(&seed, SLOTS));

            move(&hall, index, random_below(&seed, 2) ? next[hall.slots[index].phase] : PHASE_OUT);
            check_promises(&hall);
        }
        close_hall(&hall);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_are_split_between_users_and_then_between_their_jobs),
        cmocka_unit_test(a_waiting_job_holds_nothing_and_resumes_before_queued_ones),
        cmocka_unit_test(under_a_cap_on_running_jobs_users_take_turns),
        cmocka_unit_test(whatever_happens_nobody_starves_no_thread_idles_and_the_limits_hold),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
