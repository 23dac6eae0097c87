#include "engine/tensor/kernel_loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,fma,f16c")))

AVX2 static void avx2_widen_float16(float *out, const uint16_t *raw, size_t count)
{
    size_t i = 0;

    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(raw + i))));
    plain_widen_float16(out + i, raw + i, count - i);
}

AVX2 static void avx2_widen_bfloat16(float *out, const uint16_t *raw, size_t count)
{
    size_t i = 0;

    for (; i + 16 <= count; i += 16) {
        /* Unpacking works within each half of a register, so the middle quarters swap first. */
        __m256i halves = _mm256_permute4x64_epi64(_mm256_loadu_si256((const void *)(raw + i)), 0xd8);
        _mm256_storeu_si256((void *)(out + i), _mm256_unpacklo_epi16(_mm256_setzero_si256(), halves));
        _mm256_storeu_si256((void *)(out + i + 8), _mm256_unpackhi_epi16(_mm256_setzero_si256(), halves));
    }
    plain_widen_bfloat16(out + i, raw + i, count - i);
}

struct four_lanes {
    __m256d product, target_square, golden_square, error_square;
};

/* Returns the squares of the errors. */
AVX2 KERNEL_INLINE __m256d add_four(struct four_lanes *lanes, const float *target, const float *golden)
{
    __m256d t = _mm256_cvtps_pd(_mm_loadu_ps(target)), g = _mm256_cvtps_pd(_mm_loadu_ps(golden));
    __m256d error = _mm256_sub_pd(t, g), square = _mm256_mul_pd(error, error);

    lanes->product = _mm256_fmadd_pd(t, g, lanes->product);
    lanes->target_square = _mm256_fmadd_pd(t, t, lanes->target_square);
    lanes->golden_square = _mm256_fmadd_pd(g, g, lanes->golden_square);
    lanes->error_square = _mm256_add_pd(lanes->error_square, square);
    return square;
}

AVX2 KERNEL_INLINE void store_four(struct lanes *lanes, size_t first, const struct four_lanes *four)
{
    _mm256_storeu_pd(lanes->product + first, four->product);
    _mm256_storeu_pd(lanes->target_square + first, four->target_square);
    _mm256_storeu_pd(lanes->golden_square + first, four->golden_square);
    _mm256_storeu_pd(lanes->error_square + first, four->error_square);
}

AVX2 KERNEL_INLINE __m256 relative_errors(__m256 target, __m256 golden)
{
    __m256 shift = _mm256_and_ps(_mm256_cmp_ps(golden, _mm256_setzero_ps(), _CMP_EQ_OQ), _mm256_set1_ps(FLT_EPSILON));
    __m256 base = _mm256_add_ps(golden, shift);

    return _mm256_andnot_ps(_mm256_set1_ps(-0.0F),
                            _mm256_div_ps(_mm256_sub_ps(_mm256_add_ps(target, shift), base), base));
}

/* A true comparison is -1. */
AVX2 KERNEL_INLINE __m256i count_past(__m256i counts, __m256 relative, float threshold)
{
    return _mm256_sub_epi32(counts,
                            _mm256_castps_si256(_mm256_cmp_ps(relative, _mm256_set1_ps(threshold), _CMP_GE_OQ)));
}

AVX2 static struct sums avx2_sum_floats(const float *target, const float *golden, size_t count)
{
    struct four_lanes low = {0}, high = {0};
    __m256d max_square = {0};
    __m256 max_relative = {0};
    __m256i past_one = {0}, past_five = {0};

    for (size_t i = 0; i < count; i += 8) {
        __m256 relative = relative_errors(_mm256_loadu_ps(target + i), _mm256_loadu_ps(golden + i));
        max_relative = _mm256_max_ps(max_relative, relative);
        past_one = count_past(past_one, relative, 0.001F);
        past_five = count_past(past_five, relative, 0.005F);
        __m256d squares = add_four(&low, target + i, golden + i);
        max_square = _mm256_max_pd(max_square, _mm256_max_pd(squares, add_four(&high, target + i + 4, golden + i + 4)));
    }

    struct lanes lanes = {0};
    float relatives[8];
    uint32_t ones[8], fives[8];
    store_four(&lanes, 0, &low);
    store_four(&lanes, 4, &high);
    /* In binary floating point the root of a rounded square is exact, and these squares stay in range. */
    _mm256_storeu_pd(lanes.max_error, _mm256_sqrt_pd(max_square));
    _mm256_storeu_ps(relatives, max_relative);
    _mm256_storeu_si256((void *)ones, past_one);
    _mm256_storeu_si256((void *)fives, past_five);
    struct sums sums = lanes_total(&lanes);
    for (size_t i = 0; i < 8; i++) {
        sums.max_relative = MAX(sums.max_relative, relatives[i]);
        sums.past_one_thousandth += ones[i];
        sums.past_five_thousandths += fives[i];
    }
    return sums;
}

AVX2 static struct sums avx2_sum_doubles(const double *target, const double *golden, size_t count)
{
    return plain_sum_doubles(target, golden, count);
}

AVX2 static struct sums avx2_sum_equal_floats(const float *both, size_t count)
{
    return plain_sum_equal_floats(both, count);
}

AVX2 static struct element_range avx2_range_floats(const float *numbers, size_t count)
{
    return plain_range_floats(numbers, count);
}

const struct kernel kernel_avx2 = {
    .name = "avx2",
    .widen_float16 = avx2_widen_float16,
    .widen_bfloat16 = avx2_widen_bfloat16,
    .sum_floats = avx2_sum_floats,
    .sum_doubles = avx2_sum_doubles,
    .sum_equal_floats = avx2_sum_equal_floats,
    .range_floats = avx2_range_floats,
};
#endif
