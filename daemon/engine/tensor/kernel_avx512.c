#include "engine/tensor/kernel_loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX512 __attribute__((target("avx512f,avx512dq")))

enum { RANGE_LARGER_MAGNITUDE = 0x0b }; /* For vrange: max(|a|, |b|). */

AVX512 static void avx512_widen_float16(float *out, const uint16_t *raw, size_t count)
{
    size_t i = 0;

    for (; i + 16 <= count; i += 16)
        _mm512_storeu_ps(out + i, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(raw + i))));
    plain_widen_float16(out + i, raw + i, count - i);
}

AVX512 static void avx512_widen_bfloat16(float *out, const uint16_t *raw, size_t count)
{
    size_t i = 0;

    for (; i + 16 <= count; i += 16)
        _mm512_storeu_si512(out + i,
                            _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(raw + i))), 16));
    plain_widen_bfloat16(out + i, raw + i, count - i);
}

struct eight_lanes {
    __m512d product, target_square, golden_square, error_square, max_error;
};

AVX512 KERNEL_INLINE void add_eight(struct eight_lanes *lanes, const float *target, const float *golden)
{
    __m512d t = _mm512_cvtps_pd(_mm256_loadu_ps(target)), g = _mm512_cvtps_pd(_mm256_loadu_ps(golden));
    __m512d error = _mm512_sub_pd(t, g);

    lanes->product = _mm512_fmadd_pd(t, g, lanes->product);
    lanes->target_square = _mm512_fmadd_pd(t, t, lanes->target_square);
    lanes->golden_square = _mm512_fmadd_pd(g, g, lanes->golden_square);
    lanes->error_square = _mm512_add_pd(lanes->error_square, _mm512_mul_pd(error, error));
    lanes->max_error = _mm512_range_pd(lanes->max_error, error, RANGE_LARGER_MAGNITUDE);
}

AVX512 KERNEL_INLINE __m512 sixteen_relative_errors(__m512 target, __m512 golden)
{
    __mmask16 zeros = _mm512_cmp_ps_mask(golden, _mm512_setzero_ps(), _CMP_EQ_OQ);
    __m512 epsilon = _mm512_set1_ps(FLT_EPSILON), base = _mm512_mask_mov_ps(golden, zeros, epsilon);

    return _mm512_abs_ps(_mm512_div_ps(_mm512_sub_ps(_mm512_mask_add_ps(target, zeros, target, epsilon), base), base));
}

AVX512 KERNEL_INLINE uint64_t number_past(__m512 relative, float threshold)
{
    return (uint64_t)__builtin_popcount(_mm512_cmp_ps_mask(relative, _mm512_set1_ps(threshold), _CMP_GE_OQ));
}

AVX512 static struct sums avx512_sum_floats(const float *target, const float *golden, size_t count)
{
    struct eight_lanes eight = {0};
    __m512 max_relative = {0};
    uint64_t past_one = 0, past_five = 0;

    for (size_t i = 0; i < count; i += 16) {
        __m512 relative = sixteen_relative_errors(_mm512_loadu_ps(target + i), _mm512_loadu_ps(golden + i));
        max_relative = _mm512_max_ps(max_relative, relative);
        past_one += number_past(relative, 0.001F);
        past_five += number_past(relative, 0.005F);
        add_eight(&eight, target + i, golden + i);
        add_eight(&eight, target + i + 8, golden + i + 8);
    }

    struct lanes lanes;
    _mm512_storeu_pd(lanes.product, eight.product);
    _mm512_storeu_pd(lanes.target_square, eight.target_square);
    _mm512_storeu_pd(lanes.golden_square, eight.golden_square);
    _mm512_storeu_pd(lanes.error_square, eight.error_square);
    _mm512_storeu_pd(lanes.max_error, eight.max_error);
    struct sums sums = lanes_total(&lanes);
    sums.max_relative = _mm512_reduce_max_ps(max_relative);
    sums.past_one_thousandth = past_one;
    sums.past_five_thousandths = past_five;
    return sums;
}

AVX512 static struct sums avx512_sum_doubles(const double *target, const double *golden, size_t count)
{
    return plain_sum_doubles(target, golden, count);
}

AVX512 static struct sums avx512_sum_equal_floats(const float *both, size_t count)
{
    __m512d eight = {0};
    double squares[KERNEL_LANES], total = 0;

    for (size_t i = 0; i < count; i += KERNEL_LANES) {
        __m512d numbers = _mm512_cvtps_pd(_mm256_loadu_ps(both + i));

        eight = _mm512_add_pd(eight, _mm512_mul_pd(numbers, numbers));
    }
    _mm512_storeu_pd(squares, eight);
    for (size_t lane = 0; lane < KERNEL_LANES; lane++)
        total += squares[lane];
    return (struct sums){.product = total, .target_square = total, .golden_square = total};
}

AVX512 static struct element_range avx512_range_floats(const float *numbers, size_t count)
{
    return plain_range_floats(numbers, count);
}

const struct kernel kernel_avx512 = {
    .name = "avx512",
    .widen_float16 = avx512_widen_float16,
    .widen_bfloat16 = avx512_widen_bfloat16,
    .sum_floats = avx512_sum_floats,
    .sum_doubles = avx512_sum_doubles,
    .sum_equal_floats = avx512_sum_equal_floats,
    .range_floats = avx512_range_floats,
};
#endif
