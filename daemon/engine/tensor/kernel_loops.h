/* kernel_loops.h - plain C loops that each kernel's file inlines, and so vectorises for its instruction set. */
#pragma once

#include <float.h>
#include <math.h>

#include "base/macros.h"
#include "engine/tensor/kernel.h"

#define KERNEL_INLINE static inline __attribute__((always_inline))

struct lanes {
    double product[KERNEL_LANES], target_square[KERNEL_LANES], golden_square[KERNEL_LANES];
    double error_square[KERNEL_LANES], max_error[KERNEL_LANES];
};

KERNEL_INLINE void lanes_add(struct lanes *lanes, size_t lane, double target, double golden)
{
    double error = fabs(target - golden);

    lanes->product[lane] += target * golden;
    lanes->target_square[lane] += target * target;
    lanes->golden_square[lane] += golden * golden;
    lanes->error_square[lane] += error * error;
    lanes->max_error[lane] = MAX(lanes->max_error[lane], error);
}

KERNEL_INLINE struct sums lanes_total(const struct lanes *lanes)
{
    struct sums sums = {0};

    for (size_t lane = 0; lane < KERNEL_LANES; lane++) {
        sums.product += lanes->product[lane];
        sums.target_square += lanes->target_square[lane];
        sums.golden_square += lanes->golden_square[lane];
        sums.error_square += lanes->error_square[lane];
        sums.max_error = MAX(sums.max_error, lanes->max_error[lane]);
    }
    return sums;
}

/* Defines the plain sum of one element type. Two details let the compiler vectorise it: the loop over the
 * lanes stays a loop, and the largest r is found among its bits, which order as its value does. */
#define DEFINE_PLAIN_SUM(name, real, integer, epsilon, absolute) \
    KERNEL_INLINE struct sums name(const real *target, const real *golden, size_t count) \
    { \
        struct lanes lanes = {0}; \
        for (size_t i = 0; i < count; i += KERNEL_LANES) { \
            _Pragma("GCC unroll 4") for (size_t lane = 0; lane < KERNEL_LANES; lane++) \
                lanes_add(&lanes, lane, target[i + lane], golden[i + lane]); \
        } \
        integer max_bits = 0, past_one = 0, past_five = 0; \
        for (size_t i = 0; i < count; i++) { \
            real shift = golden[i] == 0 ? (epsilon) : 0, base = golden[i] + shift; \
            real relative = absolute((target[i] + shift - base) / base); \
            integer bits; \
            memcpy(&bits, &relative, sizeof bits); \
            max_bits = MAX(max_bits, bits); \
            past_one += relative >= (real)0.001; \
            past_five += relative >= (real)0.005; \
        } \
        struct sums sums = lanes_total(&lanes); \
        real max_relative; \
        memcpy(&max_relative, &(integer){max_bits}, sizeof max_relative); \
        sums.max_relative = max_relative; \
        sums.past_one_thousandth = (uint64_t)past_one; \
        sums.past_five_thousandths = (uint64_t)past_five; \
        return sums; \
    }

DEFINE_PLAIN_SUM(plain_sum_floats, float, int32_t, FLT_EPSILON, fabsf)
DEFINE_PLAIN_SUM(plain_sum_doubles, double, int64_t, DBL_EPSILON, fabs)

KERNEL_INLINE struct sums plain_sum_equal_floats(const float *both, size_t count)
{
    double squares[KERNEL_LANES] = {0}, total = 0;

    for (size_t i = 0; i < count; i += KERNEL_LANES) {
#pragma GCC unroll 4
        for (size_t lane = 0; lane < KERNEL_LANES; lane++)
            squares[lane] += (double)both[i + lane] * both[i + lane];
    }
    for (size_t lane = 0; lane < KERNEL_LANES; lane++)
        total += squares[lane];
    return (struct sums){.product = total, .target_square = total, .golden_square = total};
}

#define DEFINE_PLAIN_RANGE(name, real) \
    KERNEL_INLINE struct element_range name(const real *numbers, size_t count) \
    { \
        struct element_range range = {numbers[0], numbers[0], 0}; \
        real high[KERNEL_STEP], low[KERNEL_STEP], sums[KERNEL_STEP] = {0}; \
        size_t i = 0; \
        for (size_t lane = 0; lane < KERNEL_STEP; lane++) \
            high[lane] = low[lane] = numbers[0]; \
        for (; i + KERNEL_STEP <= count; i += KERNEL_STEP) { \
            _Pragma("GCC unroll 4") for (size_t lane = 0; lane < KERNEL_STEP; lane++) \
            { \
                high[lane] = MAX(high[lane], numbers[i + lane]); \
                low[lane] = MIN(low[lane], numbers[i + lane]); \
                sums[lane] += numbers[i + lane]; \
            } \
        } \
        for (size_t lane = 0; lane < KERNEL_STEP; lane++) \
            range = \
                (struct element_range){MAX(range.max, high[lane]), MIN(range.min, low[lane]), range.sum + sums[lane]}; \
        for (; i < count; i++) \
            range = (struct element_range){MAX(range.max, numbers[i]), MIN(range.min, numbers[i]), \
                                           range.sum + numbers[i]}; \
        /* A mask of the lowest floats overflows a float. */ \
        if (!isfinite(range.sum)) \
            for (range.sum = 0, i = 0; i < count; i++) \
                range.sum += numbers[i]; \
        return range; \
    }

DEFINE_PLAIN_RANGE(plain_range_floats, float)
DEFINE_PLAIN_RANGE(plain_range_doubles, double)

KERNEL_INLINE void plain_widen_float16(float *restrict out, const uint16_t *restrict raw, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = float16_value(raw[i]);
}

KERNEL_INLINE void plain_widen_bfloat16(float *restrict out, const uint16_t *restrict raw, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = float_from_bits((uint32_t)raw[i] << 16);
}
