/* The spawner's own refusals, which must hold whatever the daemon has checked. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "jobs/process.h"
#include "jobs/spawner.h"
#include "tests/support/check.h"

static const struct spawner_policy policy = {.least_uid = 1000, .service_uid = 61000};

static void on_exited(void *context, struct process_end end)
{
    *(struct process_end *)context = end;
}

static void on_lost(struct launcher *launcher)
{
    (void)launcher;
    fail_msg("the spawner has gone");
}

TEST(it_starts_nothing_as_root_a_system_account_or_the_service)
{
    static const uid_t refused[] = {0, 1, 999, 61000, (uid_t)-1};
    struct process_end ends[500] = {0}; /* More than its socket holds. */
    struct launcher launcher;
    struct error err;
    uv_loop_t loop;
    int spawner = spawner_start(&policy, &err), status;

    REQUIRE(spawner >= 0 && uv_loop_init(&loop) == 0);
    launcher_init(&launcher, &loop, spawner, on_lost);
    for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
        struct identity who = {.uid = refused[i % ARRAY_LEN(refused)], .gid = 61001};

        assert_non_null(process_start(&launcher, &who, socket(AF_UNIX, SOCK_STREAM, 0), on_exited, &ends[i]));
    }
    uv_run(&loop, UV_RUN_DEFAULT);
    for (size_t i = 0; i < ARRAY_LEN(ends); i++)
        assert_int_equal(ends[i].errno_value, EPERM);
    launcher_close(&launcher);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
    assert_true(wait(&status) > 0 && status == 0);
}

TEST(users_and_an_allowed_root_are_accepted)
{
    assert_true(spawner_accepts(&policy, 1000) && spawner_accepts(&policy, 61001));
    assert_true(spawner_accepts(&(struct spawner_policy){1000, 61000, .allow_root = true}, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_starts_nothing_as_root_a_system_account_or_the_service),
        cmocka_unit_test(users_and_an_allowed_root_are_accepted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
