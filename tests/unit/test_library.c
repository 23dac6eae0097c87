#include <systemd/sd-daemon.h>

#include "base/library.h"
#include "tests/support/check.h"

void sd_absent(void);

#define PRESENT(X) X(sd_listen_fds)
#define PARTLY_ABSENT(X) X(sd_listen_fds) X(sd_absent)

TEST(a_missing_library_or_function_is_named_every_time)
{
    struct {
        PARTLY_ABSENT(LIBRARY_MEMBER)
    } sd = {0};
    struct error err;

    assert_false(LIBRARY_LOAD(sd, "libabsent.so.1", PRESENT, &err));
    assert_contains(err.text, "libabsent.so.1");
    for (int attempt = 0; attempt < 2; attempt++) {
        assert_false(LIBRARY_LOAD(sd, SONAME_systemd, PARTLY_ABSENT, &err));
        assert_contains(err.text, "sd_absent");
    }
    assert_true(LIBRARY_LOAD(sd, SONAME_systemd, PRESENT, &err));
    assert_int_equal(sd.sd_listen_fds(false), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_library_or_function_is_named_every_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
