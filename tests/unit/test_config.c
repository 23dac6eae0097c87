#include <limits.h>
#include <stdlib.h>

#include "base/file.h"
#include "server/config.h"
#include "server/cores.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

static void fail_on_key(const char *key)
{
    fail_msg("conf/driftd.conf does not show the default of %s", key);
}

TEST(the_shipped_file_shows_every_key_with_its_default)
{
    struct buffer text = {0}, wanted = {0};
    struct config usual, shown;
    struct error err;

    REQUIRE(file_read("conf/driftd.conf", 1 << 20, &text, &err));
    for (size_t i = 0; config_key(i); i++) {
        wanted.len = 0;
        buffer_printf(&wanted, "\n#%s =", config_key(i));
        size_t at = str_find(buffer_str(&text), buffer_str(&wanted));
        if (at == STR_NOT_FOUND)
            fail_on_key(config_key(i));
        else
            text.data[at + 1] = ' ';
    }
    config_init(&usual, false);
    config_init(&shown, false);
    assert_true(config_parse(&shown, buffer_str(&text), &err));
    assert_memory_equal(&shown.limits, &usual.limits, sizeof usual.limits);
    assert_int_equal(shown.idle_timeout, usual.idle_timeout);
    config_update(&usual, &shown, fail_on_key);
    config_fini(&usual);
    config_fini(&shown);
    buffer_free(&text);
    buffer_free(&wanted);
}

TEST(a_fault_is_named_with_its_line)
{
    static const char *const cases[][2] = {
        {"\n\nthreads", "line 3: expected 'key = value'"},
        {"[deamon]\nthreads = 1", "line 2: there is no section [deamon]"},
        {"threads = 4097", "line 1: threads must be a whole number from 0 to 4096"},
        {"threads = -1", "not '-1'"},
        {"history = 0", "from 1 to"},
        {"nice = 1\nallow_root = perhaps", "line 2: allow_root must be yes or no"},
        {"admin_group = no such group", "line 1: admin_group: there is no group 'no such group'"},
        {"[daemon\nnice = x", "line 1: expected"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct config config;
        struct error err;

        config_init(&config, true);
        assert_false(config_parse(&config, str_from(cases[i][0]), &err));
        assert_contains(err.text, cases[i][1]);
        config_fini(&config);
    }
}

TEST(spacing_quotes_comments_and_line_ends_change_nothing)
{
    static const char *const spaces[] = {"", " ", "\t", "   ", "\xc2\xa0"};
    static const char *const ends[] = {"\n", "\r\n", " ; why\n", "\n\n # x = y\r\n", " # why\n", "\r", "\r# x\r"};
    static const char *const quotes[] = {"", "", "\"", "'"};
    static const char *const settings[][2] = {
        {"threads", "7"}, {"state_dir", "/a b#c"}, {"admin_group", "root"}, {"allow_root", "On"}};
    uint64_t seed = 1;

#define PICK(choices) (choices)[random_below(&seed, ARRAY_LEN(choices))]
    for (int round = 0; round < 200; round++) {
        struct buffer text = {0};
        struct config config;
        struct error err;

        buffer_printf(&text, "%s%s", round % 2 ? "\xef\xbb\xbf" : "", round % 3 ? "[daemon]\n" : "");
        for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
            buffer_printf(&text, "%s%s", PICK(spaces), settings[i][0]);
            buffer_printf(&text, "%s=", PICK(spaces));
            const char *quote = PICK(quotes);
            buffer_printf(&text, "%s%s%s%s", PICK(spaces), quote, settings[i][1], quote);
            buffer_add(&text, str_from(PICK(ends)));
        }
        config_init(&config, true);
        assert_true(config_load(&config, scratch_write("driftd.conf", buffer_str(&text)), &err));
        assert_true(config.limits.threads == 7 && config.allow_root && config.admin_group.name &&
                    !config.admin_group.gid);
        assert_string_equal(config.state_dir, "/a b#c");
        config_fini(&config);
        buffer_free(&text);
    }
}

TEST(cores_follow_the_tightest_quota_of_either_cgroup_version)
{
    const char *root = scratch_path("cgroup");

    scratch_write("cgroup/batch/cpu.max", STR("250000 100000\n"));
    scratch_write("cgroup/batch/job/cpu.max", STR("max 100000\n"));
    scratch_write("cgroup/cpu,cpuacct/box/cpu.cfs_quota_us", STR("200000\n"));
    scratch_write("cgroup/cpu,cpuacct/box/cpu.cfs_period_us", STR("100000\n"));
    assert_int_equal(cores_in_quota(scratch_write("two", STR("0::/batch/job\n")), root), 3);
    assert_int_equal(cores_in_quota(scratch_write("one", STR("5:memory:/batch\n4:cpu,cpuacct:/box\n")), root), 2);
    assert_int_equal(cores_in_quota(scratch_write("none", STR("0::/free\n")), root), UINT_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_shipped_file_shows_every_key_with_its_default),
        cmocka_unit_test(a_fault_is_named_with_its_line),
        cmocka_unit_test(spacing_quotes_comments_and_line_ends_change_nothing),
        cmocka_unit_test(cores_follow_the_tightest_quota_of_either_cgroup_version),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
