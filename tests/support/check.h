/* check.h - cmocka, with assertions for drift's own types. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/str.h"

/* cmocka leaves a failed test by longjmp, which the static analyzer cannot see. */
#define REQUIRE(condition) \
    do { \
        if (!(condition)) { \
            fail_msg("not true: %s", #condition); \
            __builtin_unreachable(); \
        } \
    } while (0)

#define TEST(name) static void name(void **state __attribute__((unused)))

#define assert_str(actual, expected) check_str(actual, expected, __FILE__, __LINE__)
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)

void check_str(struct str actual, const char *expected, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);
