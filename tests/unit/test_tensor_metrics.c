/* Views, readers and the pass over two tensors. Also runs on aarch64 (mk/arm.mk). */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "engine/tensor/metrics.h"
#include "engine/tensor/reader.h"
#include "runner/pool.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

static struct error err;

/* A file of bare elements as a tensor of one dimension. */
static struct tensor vector_of(const char *name, enum dtype dtype, const void *elements, size_t count)
{
    struct tensor tensor = {TENSOR_FILE, dtype, 1, {count}, .strides = {1}};
    uint64_t size;

    tensor.path = scratch_write(name, (struct str){elements, count * dtypes[dtype].size});
    tensor.fd = file_open(tensor.path, &size, &err);
    return tensor;
}

static struct tensor matrix_of(struct tensor tensor, uint64_t rows, uint64_t columns, bool fortran_order)
{
    tensor.dims = 2;
    tensor.sizes[0] = rows;
    tensor.sizes[1] = columns;
    tensor.strides[0] = fortran_order ? 1 : columns;
    tensor.strides[1] = fortran_order ? rows : 1;
    return tensor;
}

/* Element i is i, in a dtype that may wrap. */
static struct tensor counting(enum dtype dtype, size_t count)
{
    size_t size = dtypes[dtype].size;
    char *elements = xcalloc(count, size);

    for (uint64_t i = 0; i < count; i++)
        memcpy(elements + i * size, &i, size);
    struct tensor tensor = vector_of(dtypes[dtype].name, dtype, elements, count);
    free(elements);
    return tensor;
}

static struct difference measure_with(struct parallel *pool, const struct kernel *kernel, const struct tensor *target,
                                      const struct tensor *golden)
{
    struct difference difference;
    struct meter meter;

    meter_init(&meter, pool);
    meter.kernel = kernel;
    REQUIRE(tensors_measure(&meter, target, golden, NULL, &difference, &err));
    meter_fini(&meter);
    return difference;
}

static struct difference measure(const struct tensor *target, const struct tensor *golden)
{
    return measure_with(NULL, kernel_fastest(), target, golden);
}

static struct difference measure_arrays(enum dtype dtype, const void *target, const void *golden, size_t count)
{
    struct tensor t = vector_of("target", dtype, target, count), g = vector_of("golden", dtype, golden, count);
    struct difference difference = measure(&t, &g);

    tensor_close(&t);
    tensor_close(&g);
    return difference;
}

static uint64_t position_of(const struct tensor *view, uint64_t index)
{
    uint64_t position = view->start / dtypes[view->dtype].size;

    for (unsigned dim = view->dims; dim-- > 0; index /= view->sizes[dim])
        position += index % view->sizes[dim] * view->strides[dim];
    return position;
}

TEST(test_any_strides_read_in_logical_order)
{
    enum { STORAGE = 400000, RUN_MAX = 3000 };
    static const uint64_t stride_limits[] = {2, 10, 300, 9000};
    struct tensor files[] = {counting(DTYPE_UINT8, STORAGE), counting(DTYPE_UINT16, STORAGE),
                             counting(DTYPE_UINT32, STORAGE), counting(DTYPE_UINT64, STORAGE)};
    struct arena arena = {0};
    double numbers[RUN_MAX];
    uint64_t seed = 1;

    for (unsigned round = 0; round < 600; round++) {
        struct tensor view = files[round % 4];
        view.dims = (unsigned)random_below(&seed, 5);
        view.start = random_below(&seed, 9) * dtypes[view.dtype].size;
        for (unsigned dim = 0; dim < view.dims; dim++) {
            view.sizes[dim] = 1 + random_below(&seed, 11);
            view.strides[dim] = random_below(&seed, stride_limits[random_below(&seed, 4)]);
        }
        uint64_t end = 1 + random_below(&seed, tensor_count(&view)), mask = UINT64_MAX >> (64 - (8 << round % 4));
        struct tensor_reader *reader = tensor_reader_create(&arena, &view, end, kernel_fastest());
        for (int run = 0; run < 3; run++) {
            uint64_t first = random_below(&seed, end), count = 1 + random_below(&seed, MIN(end - first, RUN_MAX));
            REQUIRE(tensor_read(reader, READ_REAL, first, count, numbers, &err));
            for (uint64_t i = 0; i < count; i++)
                REQUIRE(numbers[i] == (double)(position_of(&view, first + i) & mask));
        }
        arena_reset(&arena);
    }
    arena_free(&arena);
    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        tensor_close(&files[i]);
}

static uint64_t read_calls_so_far(void)
{
    char text[512] = "";
    FILE *file = fopen("/proc/self/io", "re");

    if (file) {
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
    }
    const char *calls = strstr(text, "syscr:");
    return calls ? strtoull(calls + strlen("syscr:"), NULL, 10) : 0;
}

TEST(test_a_transposed_tensor_equals_its_copy_and_takes_few_system_calls)
{
    enum { ROWS = 1500, COLUMNS = 1001, COUNT = ROWS * COLUMNS };
    struct tensor transposed = matrix_of(counting(DTYPE_INT64, COUNT), ROWS, COLUMNS, true);
    int32_t *elements = xcalloc(COUNT, sizeof *elements);

    for (size_t i = 0; i < COUNT; i++)
        elements[i] = (int32_t)position_of(&transposed, i);
    elements[COUNT - 2] += 7;
    struct tensor copy = matrix_of(vector_of("copy", DTYPE_INT32, elements, COUNT), ROWS, COLUMNS, false);
    uint64_t calls = read_calls_so_far();
    REQUIRE(measure(&transposed, &copy).sums.error_square == 49);
    REQUIRE(measure(&copy, &transposed).sums.error_square == 49);
    REQUIRE(read_calls_so_far() - calls < COUNT / 100);
    free(elements);
    tensor_close(&transposed);
    tensor_close(&copy);
}

TEST(test_slices_concatenate_to_the_whole_along_either_dimension)
{
    struct tensor whole = matrix_of(counting(DTYPE_INT32, 1200 * 900), 1200, 900, false), joined;

    for (unsigned dim = 0; dim < 2; dim++) {
        struct tensor parts[] = {whole, whole, whole, whole};
        tensor_slice(&parts[0], dim, 0, 3, 1);
        tensor_slice(&parts[1], dim, 3, 0, 1);
        tensor_slice(&parts[2], dim, 3, 700, 1);
        tensor_slice(&parts[3], dim, 703, whole.sizes[dim] - 703, 1);
        REQUIRE(tensor_concatenate(&joined, parts, 4, dim, &err) && tensor_shapes_agree(&joined, &whole));
        REQUIRE(measure(&joined, &whole).sums.max_error == 0);
        REQUIRE(!tensor_concatenate(&joined, parts, 4, 1 - dim, &err) && strstr(err.text, "cannot be joined"));
        REQUIRE(!tensor_concatenate(&joined, parts, 4, 2, &err));
    }
    tensor_close(&whole);
}

TEST(test_shards_sum_without_being_built)
{
    struct tensor file = counting(DTYPE_INT32, 6000), parts[] = {file, file}, evens = file, sum;

    tensor_slice(&parts[0], 0, 0, 2000, 1);
    tensor_slice(&parts[1], 0, 10, 2000, 1);
    tensor_slice(&evens, 0, 10, 2000, 2);
    REQUIRE(tensor_sum(&sum, parts, 2, &err));
    struct difference difference = measure(&sum, &evens);
    REQUIRE(difference.count == 2000 && difference.sums.max_error == 0 && difference.sums.target_square > 0);
    parts[1] = file;
    REQUIRE(!tensor_sum(&sum, parts, 2, &err));
    tensor_close(&file);
}

TEST(test_the_digits_depend_on_neither_threads_nor_kernel_nor_processor)
{
    enum { COUNT = (2 << 20) + 12345 };
    uint16_t *elements = xcalloc(COUNT + 1, sizeof *elements);
    uint64_t seed = 2;

    for (size_t i = 0; i <= COUNT; i++)
        elements[i] = (uint16_t)(random_next(&seed) & 0xbfff);
    struct tensor target = vector_of("target", DTYPE_BFLOAT16, elements, COUNT);
    struct tensor golden = vector_of("golden", DTYPE_FLOAT16, elements + 1, COUNT);
    for (unsigned round = 0; kernel_at(round / 2); round++) {
        struct parallel *pool = round % 2 ? pool_create(2 + round) : NULL;
        struct sums sums = measure_with(pool, kernel_at(round / 2), &target, &golden).sums;
        REQUIRE(sums.product == 0x1.a7aa336016138p+4 && sums.error_square == 0x1.c0294cdfc47ffp+18);
        pool_destroy(pool);
    }
    free(elements);
    tensor_close(&target);
    tensor_close(&golden);
}

TEST(test_matching_nan_and_infinity_count_as_zero_wherever_they_are)
{
    static const struct {
        float target, golden;
        bool moved, differs;
    } cases[] = {
        {NAN, NAN, false, false},           {-INFINITY, -INFINITY, false, false},
        {INFINITY, -INFINITY, false, true}, {NAN, INFINITY, true, true},
        {1, INFINITY, true, true},          {NAN, 1, true, true},
    };

    for (size_t count = 2; count < 40; count++) {
        for (size_t c = 0; c < 2 * ARRAY_LEN(cases); c++) {
            float floats[2][40];
            double doubles[2][40];
            for (size_t i = 0; i < count; i++) {
                doubles[0][i] = floats[0][i] = i == count - 1 ? cases[c / 2].target : 3;
                doubles[1][i] = floats[1][i] = i == count - 1 ? cases[c / 2].golden : 1;
            }
            struct difference got = c % 2 ? measure_arrays(DTYPE_FLOAT32, floats[0], floats[1], count)
                                          : measure_arrays(DTYPE_FLOAT64, doubles[0], doubles[1], count);
            REQUIRE(got.nonfinite_moved == cases[c / 2].moved && got.nonfinite_differs == cases[c / 2].differs);
            REQUIRE(got.sums.error_square == 4.0 * (double)(count - 1) && got.sums.past_one_thousandth == count - 1);
        }
    }
}

TEST(test_the_relative_error_is_in_float_for_small_floats_and_lone_elements)
{
    REQUIRE(measure_arrays(DTYPE_FLOAT32, (float[]){1, 0}, (float[]){0, 0}, 2).sums.max_relative == 0x1p23);
    REQUIRE(measure_arrays(DTYPE_INT8, (int8_t[]){1, 0}, (int8_t[]){0, 0}, 2).sums.max_relative == 0x1p52);
    REQUIRE(measure_arrays(DTYPE_INT8, (int8_t[]){1}, (int8_t[]){0}, 1).sums.max_relative == 0x1p23);
    REQUIRE(measure_arrays(DTYPE_FLOAT64, (double[]){0x3p500}, (double[]){0x1p500}, 1).sums.max_relative == 2);
    REQUIRE(measure_arrays(DTYPE_FLOAT64, (double[]){0x3p-500}, (double[]){0x1p-500}, 1).sums.max_relative == 2);
    REQUIRE(isnan(measure_arrays(DTYPE_FLOAT32, (float[]){INFINITY}, (float[]){INFINITY}, 1).sums.max_error));
}

TEST(test_a_file_that_shrinks_while_it_is_read_is_an_error)
{
    struct tensor tensor = counting(DTYPE_INT32, 1000);
    struct difference difference;
    struct meter meter;

    meter_init(&meter, NULL);
    REQUIRE(truncate(tensor.path, 3999) == 0);
    REQUIRE(!tensors_measure(&meter, &tensor, &tensor, NULL, &difference, &err));
    REQUIRE(strstr(err.text, "int32: was cut off while it was being read"));
    meter_fini(&meter);
    tensor_close(&tensor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_strides_read_in_logical_order),
        cmocka_unit_test(test_a_transposed_tensor_equals_its_copy_and_takes_few_system_calls),
        cmocka_unit_test(test_slices_concatenate_to_the_whole_along_either_dimension),
        cmocka_unit_test(test_shards_sum_without_being_built),
        cmocka_unit_test(test_the_digits_depend_on_neither_threads_nor_kernel_nor_processor),
        cmocka_unit_test(test_matching_nan_and_infinity_count_as_zero_wherever_they_are),
        cmocka_unit_test(test_the_relative_error_is_in_float_for_small_floats_and_lone_elements),
        cmocka_unit_test(test_a_file_that_shrinks_while_it_is_read_is_an_error),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
