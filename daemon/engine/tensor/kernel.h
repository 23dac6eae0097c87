/* kernel.h - the inner loops of tensor comparison, once for each instruction set.
 *
 * All kernels give the same bits. Each keeps KERNEL_LANES partial sums, puts element i in lane
 * i % KERNEL_LANES and adds the lanes up in one order. A multiply and an add are fused only where the
 * product is exact, as that of two floats is in a double.
 */
#pragma once

#include <stdint.h>
#include <string.h>

enum { KERNEL_LANES = 8, KERNEL_STEP = 16 };

/* Over target elements t and golden elements g, with r = |(t - g) / g|. Where g is 0, r first adds the
 * type's epsilon to both. A pair of zeros changes nothing, so zeros can pad the input. */
struct sums {
    double product, target_square, golden_square, error_square; /* Of tg, tt, gg and (t - g)(t - g). */
    double max_error, max_relative;
    uint64_t past_one_thousandth, past_five_thousandths; /* r >= 0.001, r >= 0.005. */
};

struct element_range {
    double max, min, sum;
};

struct kernel {
    const char *name;
    /* Any count. */
    void (*widen_float16)(float *out, const uint16_t *raw, size_t count);
    void (*widen_bfloat16)(float *out, const uint16_t *raw, size_t count);
    /* `count` is a multiple of KERNEL_STEP, below 2^31. r has the type of the elements. If an element is
     * not finite, then neither is its side's sum of squares, and the other results mean nothing. */
    struct sums (*sum_floats)(const float *target, const float *golden, size_t count);
    struct sums (*sum_doubles)(const double *target, const double *golden, size_t count);
    /* What sum_floats gives for a tensor against itself, in a third of the time. */
    struct sums (*sum_equal_floats)(const float *both, size_t count);
    /* Of one or more finite elements. */
    struct element_range (*range_floats)(const float *numbers, size_t count);
};

extern const struct kernel kernel_portable, kernel_avx2, kernel_avx512;

/* Those that this processor can run, slowest first, so 0 is the portable one. NULL after the last. */
const struct kernel *kernel_at(size_t index);
const struct kernel *kernel_fastest(void);

static inline float float_from_bits(uint32_t bits)
{
    float number;

    memcpy(&number, &bits, sizeof number);
    return number;
}

/* The largest power of two that is not above the magnitude. 0 below the normal numbers. */
static inline float float_binade(float number)
{
    uint32_t bits;

    memcpy(&bits, &number, sizeof bits);
    return float_from_bits(bits & 0x7f800000U);
}

static inline double double_binade(double number)
{
    uint64_t bits;

    memcpy(&bits, &number, sizeof bits);
    bits &= UINT64_C(0x7ff) << 52;
    memcpy(&number, &bits, sizeof number);
    return number;
}

/* Without branches, so that loops over it vectorise. */
static inline float float16_value(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU, sign = (uint32_t)(half & 0x8000U) << 16;
    uint32_t rebias = magnitude >= 0x7c00 ? (255U - 31) << 23 : (127U - 15) << 23;
    float normal = float_from_bits(((magnitude << 13) + rebias) | sign);
    float subnormal = (float)(int32_t)magnitude * float_from_bits((127U - 24) << 23 | sign);

    return magnitude < 0x400 ? subnormal : normal;
}
