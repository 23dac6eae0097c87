/* Also runs on aarch64 (mk/arm.mk). */
#include <float.h>
#include <math.h>

#include "base/macros.h"
#include "engine/tensor/widen.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum { LONGEST = 20 * KERNEL_STEP };

static bool same_number(double a, double b)
{
    return (a == b && signbit(a) == signbit(b)) || (isnan(a) && isnan(b));
}

static bool same_sums(struct sums a, struct sums b)
{
    return a.product == b.product && a.target_square == b.target_square && a.golden_square == b.golden_square &&
           a.error_square == b.error_square && a.max_error == b.max_error && a.max_relative == b.max_relative &&
           a.past_one_thousandth == b.past_one_thousandth && a.past_five_thousandths == b.past_five_thousandths;
}

static float finite_float(uint64_t *seed)
{
    static const float edges[] = {0.0F, -0.0F, FLT_TRUE_MIN, -FLT_MIN, FLT_MAX, -FLT_MAX, FLT_EPSILON, -FLT_EPSILON};
    uint32_t bits = (uint32_t)random_next(seed);

    switch (random_below(seed, 16)) {
    case 0:
        return edges[bits % ARRAY_LEN(edges)];
    case 1:
        return float_from_bits(bits & 0x807fffff);
    case 2:
        return float_from_bits(bits & 0xfeffffff);
    default:
        return float_from_bits((bits & 0x81ffffff) | 0x3e000000);
    }
}

struct pair {
    float floats[2][LONGEST];
    double doubles[2][LONGEST];
    size_t padded;
};

/* Half of the targets lie near their golden values, on both sides of both thresholds. */
static struct pair random_pair(uint64_t *seed, size_t count)
{
    struct pair pair = {.padded = (count + KERNEL_STEP - 1) / KERNEL_STEP * KERNEL_STEP};

    for (size_t i = 0; i < count; i++) {
        float golden = finite_float(seed), near = golden * (1 - (float)random_below(seed, 13) * 0.0005F);
        pair.doubles[0][i] = pair.floats[0][i] = random_below(seed, 2) ? near : finite_float(seed);
        pair.doubles[1][i] = pair.floats[1][i] = golden;
        pair.doubles[0][i] *= 1 + (double)random_below(seed, 3) * 1e-12;
    }
    return pair;
}

TEST(test_each_kernel_gives_the_bits_of_its_portable_twin)
{
    const struct kernel *twin = &kernel_portable, *kernel;
    uint64_t seed = 1;

    for (size_t round = 0; round < 10 * (size_t)LONGEST; round++) {
        struct pair p = random_pair(&seed, round % LONGEST);
        for (size_t k = 0; (kernel = kernel_at(k)); k++) {
            REQUIRE(same_sums(kernel->sum_floats(p.floats[0], p.floats[1], p.padded),
                              twin->sum_floats(p.floats[0], p.floats[1], p.padded)));
            REQUIRE(same_sums(kernel->sum_doubles(p.doubles[0], p.doubles[1], p.padded),
                              twin->sum_doubles(p.doubles[0], p.doubles[1], p.padded)));
            REQUIRE(same_sums(kernel->sum_equal_floats(p.floats[1], p.padded),
                              twin->sum_floats(p.floats[1], p.floats[1], p.padded)));
            if (p.padded) {
                struct element_range ours = kernel->range_floats(p.floats[0], p.padded - 1),
                                     theirs = twin->range_floats(p.floats[0], p.padded - 1);
                REQUIRE(ours.max == theirs.max && ours.min == theirs.min && ours.sum == theirs.sum);
            }
        }
    }
}

TEST(test_the_sum_of_a_mask_is_finite)
{
    float mask[2 * KERNEL_STEP];

    for (size_t i = 0; i < ARRAY_LEN(mask); i++)
        mask[i] = -FLT_MAX;
    REQUIRE(kernel_fastest()->range_floats(mask, ARRAY_LEN(mask)).sum == -2.0 * KERNEL_STEP * FLT_MAX);
}

static struct sums by_definition(const struct pair *pair, size_t count, bool in_float)
{
    struct sums sums = {0};

    for (size_t i = 0; i < count; i++) {
        double t = in_float ? pair->floats[0][i] : pair->doubles[0][i], g = pair->doubles[1][i];
        float narrow_t = (float)t + (g == 0 ? FLT_EPSILON : 0), narrow_g = g == 0 ? FLT_EPSILON : (float)g;
        double wide_t = t + (g == 0 ? DBL_EPSILON : 0), wide_g = g == 0 ? DBL_EPSILON : g;
        double relative = in_float ? fabsf((narrow_t - narrow_g) / narrow_g) : fabs((wide_t - wide_g) / wide_g);
        sums.product += t * g;
        sums.target_square += t * t;
        sums.golden_square += g * g;
        sums.error_square += (t - g) * (t - g);
        sums.max_error = fmax(sums.max_error, fabs(t - g));
        sums.max_relative = fmax(sums.max_relative, relative);
        sums.past_one_thousandth += !(relative < (in_float ? 0.001F : 0.001));
        sums.past_five_thousandths += !(relative < (in_float ? 0.005F : 0.005));
    }
    return sums;
}

TEST(test_the_twin_follows_the_definitions_at_every_length)
{
    uint64_t seed = 2;

    for (size_t round = 0; round < 4 * (size_t)LONGEST; round++) {
        struct pair p = random_pair(&seed, round / 4);
        struct sums want = by_definition(&p, round / 4, round % 2);
        struct sums got = round % 2 ? kernel_portable.sum_floats(p.floats[0], p.floats[1], p.padded)
                                    : kernel_portable.sum_doubles(p.doubles[0], p.doubles[1], p.padded);
        REQUIRE(fabs(got.product - want.product) <= 1e-13 * sqrt(want.target_square * want.golden_square));
        REQUIRE(fabs(got.target_square - want.target_square) <= 1e-13 * want.target_square);
        REQUIRE(fabs(got.golden_square - want.golden_square) <= 1e-13 * want.golden_square);
        REQUIRE(fabs(got.error_square - want.error_square) <= 1e-13 * want.error_square);
        REQUIRE(got.max_error == want.max_error && got.max_relative == want.max_relative);
        REQUIRE(got.past_one_thousandth == want.past_one_thousandth);
        REQUIRE(got.past_five_thousandths == want.past_five_thousandths);
    }
}

TEST(test_an_element_that_is_not_finite_shows_in_its_sum_of_squares)
{
    static const float specials[] = {NAN, INFINITY, -INFINITY};
    const struct kernel *kernel;
    uint64_t seed = 3;

    for (size_t round = 0; round < 6 * (size_t)LONGEST; round++) {
        size_t side = round % 2, at = round / 6;
        struct pair p = random_pair(&seed, LONGEST);
        p.doubles[side][at] = p.floats[side][at] = specials[round % 3];
        for (size_t k = 0; (kernel = kernel_at(k)); k++) {
            struct sums narrow = kernel->sum_floats(p.floats[0], p.floats[1], p.padded);
            struct sums wide = kernel->sum_doubles(p.doubles[0], p.doubles[1], p.padded);
            REQUIRE(!isfinite(side ? narrow.golden_square : narrow.target_square));
            REQUIRE(!isfinite(side ? wide.golden_square : wide.target_square));
            REQUIRE(!isfinite(kernel->sum_equal_floats(p.floats[side], p.padded).target_square));
        }
    }
}

static double ieee_value(unsigned bits, int exponent_bits)
{
    int mantissa_bits = 15 - exponent_bits, top = (1 << exponent_bits) - 1;
    int exponent = (int)(bits >> mantissa_bits) & top;
    double fraction = ldexp(bits & (BIT(mantissa_bits) - 1), -mantissa_bits), sign = bits >> 15 ? -1 : 1;

    if (exponent == top)
        return fraction ? NAN : sign * INFINITY;
    return sign * ldexp(exponent ? 1 + fraction : fraction, MAX(exponent, 1) - top / 2);
}

TEST(test_every_16_bit_float_widens_exactly_at_every_tail_length)
{
    enum { RUN_MAX = 70, UNTOUCHED = 12345 };
    const struct kernel *kernel;
    uint16_t raw[RUN_MAX];

    for (size_t k = 0; (kernel = kernel_at(k)); k++) {
        for (unsigned first = 0, count = 0; first <= 0xffff; first += count, count = (count + 1) % RUN_MAX) {
            float halves[RUN_MAX], brains[RUN_MAX];
            for (unsigned i = 0; i < count; i++)
                raw[i] = (uint16_t)(first + i);
            halves[count] = brains[count] = UNTOUCHED;
            kernel->widen_float16(halves, raw, count);
            kernel->widen_bfloat16(brains, raw, count);
            REQUIRE(halves[count] == UNTOUCHED && brains[count] == UNTOUCHED);
            for (unsigned i = 0; i < count; i++)
                REQUIRE(same_number(halves[i], ieee_value(raw[i], 5)) && same_number(brains[i], ieee_value(raw[i], 8)));
        }
    }
}

TEST(test_8_bit_floats_have_their_own_edges)
{
    static const struct {
        enum dtype dtype;
        uint8_t byte;
        double value;
    } cases[] = {
        {DTYPE_FLOAT8_E4M3FN, 0x7e, 448},      {DTYPE_FLOAT8_E4M3FN, 0x78, 256},
        {DTYPE_FLOAT8_E4M3FN, 0xff, NAN},      {DTYPE_FLOAT8_E4M3FN, 0x81, -0x1p-9},
        {DTYPE_FLOAT8_E5M2, 0xfc, -INFINITY},  {DTYPE_FLOAT8_E5M2, 0x01, 0x1p-16},
        {DTYPE_FLOAT8_E4M3FNUZ, 0x7f, 240},    {DTYPE_FLOAT8_E4M3FNUZ, 0x80, NAN},
        {DTYPE_FLOAT8_E5M2FNUZ, 0xff, -57344}, {DTYPE_FLOAT8_E5M2FNUZ, 0x80, NAN},
        {DTYPE_FLOAT8_E8M0FNU, 0, 0x1p-127},   {DTYPE_FLOAT8_E8M0FNU, 0xfe, 0x1p127},
        {DTYPE_FLOAT8_E8M0FNU, 0xff, NAN},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        double value;
        dtype_to_doubles(cases[i].dtype, READ_REAL, kernel_fastest(), &value, &cases[i].byte, 1);
        REQUIRE(same_number(value, cases[i].value));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_kernel_gives_the_bits_of_its_portable_twin),
        cmocka_unit_test(test_the_sum_of_a_mask_is_finite),
        cmocka_unit_test(test_the_twin_follows_the_definitions_at_every_length),
        cmocka_unit_test(test_an_element_that_is_not_finite_shows_in_its_sum_of_squares),
        cmocka_unit_test(test_every_16_bit_float_widens_exactly_at_every_tail_length),
        cmocka_unit_test(test_8_bit_floats_have_their_own_edges),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
