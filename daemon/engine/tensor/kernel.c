/* The portable kernel, which is the twin that tests hold the others to, and the choice among them. */
#include "engine/tensor/kernel_loops.h"

static bool runs_anywhere(void)
{
    return true;
}

static void portable_widen_float16(float *out, const uint16_t *raw, size_t count)
{
    plain_widen_float16(out, raw, count);
}

static void portable_widen_bfloat16(float *out, const uint16_t *raw, size_t count)
{
    plain_widen_bfloat16(out, raw, count);
}

static struct sums portable_sum_floats(const float *target, const float *golden, size_t count)
{
    return plain_sum_floats(target, golden, count);
}

static struct sums portable_sum_doubles(const double *target, const double *golden, size_t count)
{
    return plain_sum_doubles(target, golden, count);
}

static struct sums portable_sum_equal_floats(const float *both, size_t count)
{
    return plain_sum_equal_floats(both, count);
}

const struct kernel kernel_portable = {
    .name = "portable",
    .runs_here = runs_anywhere,
    .widen_float16 = portable_widen_float16,
    .widen_bfloat16 = portable_widen_bfloat16,
    .sum_floats = portable_sum_floats,
    .sum_doubles = portable_sum_doubles,
    .sum_equal_floats = portable_sum_equal_floats,
};

static const struct kernel *const kernels[] = {
    &kernel_portable,
#ifdef __x86_64__
    &kernel_avx2,
    &kernel_avx512,
#endif
};

const struct kernel *kernel_at(size_t index)
{
    for (size_t i = 0; i < ARRAY_LEN(kernels); i++)
        if (kernels[i]->runs_here() && index-- == 0)
            return kernels[i];
    return NULL;
}

const struct kernel *kernel_fastest(void)
{
    size_t index = ARRAY_LEN(kernels) - 1;

    while (index > 0 && !kernels[index]->runs_here())
        index--;
    return kernels[index];
}
