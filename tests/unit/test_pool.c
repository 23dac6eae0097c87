#include <pthread.h>
#include <stdatomic.h>

#include "runner/pool.h"
#include "tests/support/check.h"

enum { WORKERS = 4, OUTER = 9, INNER = 200 };

struct nest {
    struct parallel *pool;
    int runs[OUTER][INNER];
    atomic_int outer_turns_held[WORKERS];
    atomic_bool overlapped;
};

static void inner_turn(void *runs, size_t index, unsigned worker)
{
    ((int *)runs)[index] += worker < WORKERS;
}

static void outer_turn(void *context, size_t index, unsigned worker)
{
    struct nest *nest = context;

    if (nest->outer_turns_held[worker]++ != 0)
        nest->overlapped = true;
    parallel_for(nest->pool, INNER, inner_turn, nest->runs[index]);
    nest->outer_turns_held[worker]--;
}

TEST(nested_loops_run_each_turn_once_and_no_worker_holds_two_of_one_loop)
{
    struct nest nest = {.pool = pool_create(WORKERS)};

    for (int round = 0; round < 50; round++)
        parallel_for(nest.pool, OUTER, outer_turn, &nest);
    pool_destroy(nest.pool);
    assert_false(nest.overlapped);
    for (size_t i = 0; i < OUTER; i++)
        for (size_t j = 0; j < INNER; j++)
            assert_int_equal(nest.runs[i][j], 50);
}

struct meeting {
    struct parallel *pool;
    pthread_barrier_t barrier;
    atomic_uint workers_seen;
};

static void meet(void *context, size_t index, unsigned worker)
{
    struct meeting *meeting = context;

    (void)index;
    meeting->workers_seen |= 1U << worker;
    pthread_barrier_wait(&meeting->barrier);
}

static void call_meeting(void *context, size_t index, unsigned worker)
{
    (void)index, (void)worker;
    parallel_for(((struct meeting *)context)->pool, WORKERS, meet, context);
}

TEST(a_lone_unit_gets_every_worker)
{
    struct meeting meeting = {.pool = pool_create(WORKERS)};

    pthread_barrier_init(&meeting.barrier, NULL, WORKERS);
    parallel_for(meeting.pool, 1, call_meeting, &meeting);
    pool_destroy(meeting.pool);
    pthread_barrier_destroy(&meeting.barrier);
    assert_int_equal(meeting.workers_seen, (1U << WORKERS) - 1);
}

static void note_worker(void *seen, size_t index, unsigned worker)
{
    (void)index;
    *(atomic_uint *)seen |= 1U << worker;
    sched_yield();
}

TEST(a_pool_shrinks_rests_and_grows_again)
{
    struct meeting meeting = {.pool = pool_create_elastic(WORKERS, WORKERS)};
    atomic_uint seen = 0;

    pool_allow(meeting.pool, 2);
    parallel_for(meeting.pool, INNER, note_worker, &seen);
    assert_int_equal(seen & ~3U, 0);
    pool_rest(meeting.pool);
    seen = 0;
    parallel_for(meeting.pool, INNER, note_worker, &seen);
    assert_int_equal(seen, 1);
    pool_allow(meeting.pool, WORKERS + 5);
    pthread_barrier_init(&meeting.barrier, NULL, WORKERS);
    parallel_for(meeting.pool, 1, call_meeting, &meeting);
    pool_destroy(meeting.pool);
    pthread_barrier_destroy(&meeting.barrier);
    assert_int_equal(meeting.workers_seen, (1U << WORKERS) - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nested_loops_run_each_turn_once_and_no_worker_holds_two_of_one_loop),
        cmocka_unit_test(a_lone_unit_gets_every_worker),
        cmocka_unit_test(a_pool_shrinks_rests_and_grows_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
