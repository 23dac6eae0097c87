/* Prints the speed of each comparison kernel that this processor can run, on one core and on elements
 * that are in the L2 cache, as they are after a read. GB/s counts the bytes of both tensors. */
#include <stdio.h>
#include <time.h>

#include "base/macros.h"
#include "engine/tensor/widen.h"
#include "tests/support/random.h"

enum { ELEMENTS = 32768, STRIP = 2048, PASSES = 200, TRIES = 7 };

static _Alignas(64) uint64_t raw[2][ELEMENTS];
static volatile double sink;

static void fill(enum dtype dtype)
{
    /* Random bits under these masks are numbers between 1/2 and 2, of either sign. */
    static const struct {
        uint64_t random, set;
    } patterns[STORED_DTYPE_COUNT] = {
        [DTYPE_FLOAT64] = {0x801fffffffffffff, 0x3fe0000000000000},
        [DTYPE_FLOAT32] = {0x80ffffff80ffffff, 0x3f0000003f000000},
        [DTYPE_FLOAT16] = {0x87ff87ff87ff87ff, 0x3800380038003800},
        [DTYPE_BFLOAT16] = {0x80ff80ff80ff80ff, 0x3f003f003f003f00},
        [DTYPE_FLOAT8_E4M3FN] = {0x8f8f8f8f8f8f8f8f, 0x3030303030303030},
    };
    uint64_t seed = 1;

    for (size_t i = 0; i < 2 * (size_t)ELEMENTS; i++)
        raw[i % 2][i / 2] = (random_next(&seed) & patterns[dtype].random) | patterns[dtype].set;
}

static void compare_once(const struct kernel *kernel, enum dtype dtype)
{
    static _Alignas(64) float floats[2][STRIP];
    static _Alignas(64) double doubles[2][STRIP];
    bool in_float = dtypes[dtype].family == FAMILY_FLOAT;

    for (size_t first = 0; first < ELEMENTS; first += STRIP) {
        for (int side = 0; side < 2; side++) {
            const char *elements = (const char *)raw[side] + first * dtypes[dtype].size;
            if (in_float)
                dtype_to_floats(dtype, kernel, floats[side], elements, STRIP);
            else
                dtype_to_doubles(dtype, READ_REAL, kernel, doubles[side], elements, STRIP);
        }
        sink = in_float ? kernel->sum_floats(floats[0], floats[1], STRIP).product
                        : kernel->sum_doubles(doubles[0], doubles[1], STRIP).product;
    }
}

static double gigabytes_per_second(const struct kernel *kernel, enum dtype dtype)
{
    double best = 0;

    for (int try = 0; try < TRIES; try++) {
        clock_t start = clock();
        for (int pass = 0; pass < PASSES; pass++)
            compare_once(kernel, dtype);
        double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
        best = MAX(best, 2e-9 * ELEMENTS * PASSES * dtypes[dtype].size / seconds);
    }
    return best;
}

int main(void)
{
    static const enum dtype shown[] = {DTYPE_BFLOAT16, DTYPE_FLOAT16, DTYPE_FLOAT32, DTYPE_FLOAT64,
                                       DTYPE_FLOAT8_E4M3FN};

    printf("%-14s", "GB/s, one core");
    for (size_t k = 0; kernel_at(k); k++)
        printf(" %9s", kernel_at(k)->name);
    for (size_t i = 0; i < ARRAY_LEN(shown); i++) {
        fill(shown[i]);
        printf("\n%-14s", dtypes[shown[i]].name);
        for (size_t k = 0; kernel_at(k); k++)
            printf(" %9.1f", gigabytes_per_second(kernel_at(k), shown[i]));
    }
    printf("\n");
    return 0;
}
