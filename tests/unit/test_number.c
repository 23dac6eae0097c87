#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macros.h"
#include "base/number.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

TEST(doubles_print_as_python_prints_them)
{
    static const struct {
        double value;
        const char *text;
    } cases[] = {
        {1.0, "1.0"},
        {-0.0, "-0.0"},
        {0.1, "0.1"},
        {1e-4, "0.0001"},
        {9.999e-5, "9.999e-05"},
        {1e15, "1000000000000000.0"},
        {9999999999999998.0, "9999999999999998.0"},
        {1e16, "1e+16"},
        {-1.5e22, "-1.5e+22"},
        {123456.789, "123456.789"},
        {0.10000000149011612, "0.10000000149011612"},
        {-0.00012345678901234567, "-0.00012345678901234567"},
        {5e-324, "5e-324"},
        {-DBL_MAX, "-1.7976931348623157e+308"},
        {NAN, "nan"},
        {-INFINITY, "-inf"},
    };
    char text[NUMBER_TEXT_MAX];

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_str(((struct str){text, double_format(text, cases[i].value)}), cases[i].text);
}

TEST(every_double_reads_back_by_both_parsers)
{
    uint64_t seed = 1;

    for (int i = 0; i < 200000; i++) {
        char text[NUMBER_TEXT_MAX];
        uint64_t bits = random_next(&seed);
        double value, parsed;

        memcpy(&value, &bits, sizeof value);
        if (i % 2) /* Random bits are rarely in the range that prints plainly. */
            value = (double)(bits >> random_below(&seed, 64)) / pow(10, (double)random_below(&seed, 24));
        if (!isfinite(value))
            continue;
        size_t length = double_format(text, value);
        text[length] = '\0';
        assert_true(strtod(text, NULL) == value);
        assert_ptr_equal(double_parse(text, text + length, &parsed), text + length);
        assert_true(parsed == value);
    }
}

static void check_integer(int64_t value)
{
    char text[NUMBER_TEXT_MAX], expected[NUMBER_TEXT_MAX];

    snprintf(expected, sizeof expected, "%" PRId64, value);
    assert_str(((struct str){text, int_format(text, value)}), expected);
}

TEST(integers_print_right_around_every_power_of_two_and_ten)
{
    check_integer(INT64_MIN);
    check_integer(INT64_MAX);
    for (int64_t base = 2; base <= 10; base += 8)
        for (int64_t power = 1, next = 0; !__builtin_mul_overflow(power, base, &next); power = next)
            for (int64_t near = -1; near <= 1; near++) {
                check_integer(next + near);
                check_integer(-power + near);
            }
}

TEST(numbers_out_of_range_become_infinity_or_zero)
{
    const struct str huge = STR("-1e999"), tiny = STR("1e-999");
    double value = 1;

    assert_non_null(double_parse(huge.data, huge.data + huge.len, &value));
    assert_true(value == -INFINITY);
    assert_non_null(double_parse(tiny.data, tiny.data + tiny.len, &value));
    assert_true(value == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(doubles_print_as_python_prints_them),
        cmocka_unit_test(every_double_reads_back_by_both_parsers),
        cmocka_unit_test(integers_print_right_around_every_power_of_two_and_ten),
        cmocka_unit_test(numbers_out_of_range_become_infinity_or_zero),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
