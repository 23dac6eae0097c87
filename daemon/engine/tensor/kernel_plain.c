/* The portable kernel, which is the twin that tests hold the others to, and the choice among them. */
#include "engine/tensor/kernel_loops.h"

const struct kernel kernel_portable = {
    .name = "portable",
    .widen_float16 = plain_widen_float16,
    .widen_bfloat16 = plain_widen_bfloat16,
    .sum_floats = plain_sum_floats,
    .sum_doubles = plain_sum_doubles,
    .sum_equal_floats = plain_sum_equal_floats,
    .range_floats = plain_range_floats,
};

const struct kernel *kernel_at(size_t index)
{
#ifdef __x86_64__
    /* Every processor with these two has F16C, which clang 14 cannot ask for. */
    if (index == 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &kernel_avx2;
    if (index == 2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        return &kernel_avx512;
#endif
    return index == 0 ? &kernel_portable : NULL;
}

const struct kernel *kernel_fastest(void)
{
    size_t index = 0;

    while (kernel_at(index + 1))
        index++;
    return kernel_at(index);
}
