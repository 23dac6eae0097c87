#include "base/macros.h"
#include "jobs/events.h"
#include "tests/support/check.h"

enum { CROWD = 1000 };

struct listener {
    struct subscriber subscriber;
    unsigned heard_as; /* Its place among all who heard. */
};

static unsigned heard;

static void put(struct subscriber *subscriber, const Drift__Response *response)
{
    (void)response;
    CONTAINER_OF(subscriber, struct listener, subscriber)->heard_as = ++heard;
}

static void flush(struct subscriber *subscriber)
{
    (void)subscriber;
}

static bool is_congested(const struct subscriber *subscriber)
{
    (void)subscriber;
    return false;
}

TEST(one_users_crowd_of_subscribers_does_not_go_before_anothers_one)
{
    static const struct subscriber_handlers handlers = {put, flush, is_congested, NULL};
    static struct listener listeners[CROWD + 1];
    Drift__JobRequest request = DRIFT__JOB_REQUEST__INIT;
    Drift__Job record = DRIFT__JOB__INIT;
    struct identity owner = {.references = 1};
    struct scheduler scheduler = {0};
    struct dispatcher dispatcher;
    uv_loop_t loop;

    record.request = &request;
    struct job *job = job_create(&(struct stored_job){.record = &record, .owner = &owner});
    assert_int_equal(uv_loop_init(&loop), 0);
    dispatcher_init(&dispatcher, &loop);
    for (unsigned i = 0; i <= CROWD; i++) {
        subscriber_init(&listeners[i].subscriber, &dispatcher, account_acquire(&scheduler, i == CROWD), &handlers);
        subscriber_watch(&listeners[i].subscriber, job, 1);
    }
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(listeners[CROWD].heard_as, 2);
    assert_int_equal(listeners[CROWD - 1].heard_as, CROWD + 1);

    for (unsigned i = 0; i <= CROWD; i++) {
        subscriber_fini(&listeners[i].subscriber);
        account_release(listeners[i].subscriber.account);
    }
    job_release(job);
    dispatcher_close(&dispatcher);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_users_crowd_of_subscribers_does_not_go_before_anothers_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
