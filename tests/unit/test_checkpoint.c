#include "base/file.h"
#include "engine/formats/checkpoint/loader.h"
#include "engine/pair/content/link.h"
#include "engine/tensor/reader.h"
#include "tests/support/check.h"
#include "tests/support/checkpoint_check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

enum { DIMS = 3, COUNT_MAX = 6 * 6 * 6 };

static struct error err;

TEST(test_a_damaged_checkpoint_is_refused_by_name_or_pairs_with_itself)
{
    static const char *const seeds[] = {"safetensors", "state-dict", "npz", "shards", "distributed", "megatron"};
    struct buffer path = {0}, packed = {0};
    uint64_t seed = 1;

    for (size_t i = 0; i < ARRAY_LEN(seeds); i++, path.len = 0) {
        buffer_printf(&path, "tests/fuzz/seeds/checkpoint/%s", seeds[i]);
        REQUIRE(file_read(buffer_cstr(&path), 1 << 20, &packed, &err) && checkpoint_check(buffer_str(&packed), &err));
        for (int round = 0; round < 300; round++) {
            size_t at = 1 + random_below(&seed, packed.len - 1);
            char before = packed.data[at];

            packed.data[at] = (char)(round % 2 ? random_next(&seed) : (uint64_t)before + 1);
            if (!checkpoint_check(str_slice(buffer_str(&packed), 0, round % 10 ? packed.len : at), &err))
                assert_contains(err.text, scratch_path(""));
            packed.data[at] = before;
        }
    }
    buffer_free(&path);
    buffer_free(&packed);
}

/* A tensor whose elements are their own row-major indexes, cut into boxes that are stored in either order. */
struct cutting {
    struct arena arena;
    uint64_t seed, sizes[DIMS];
    struct stored_piece pieces[COUNT_MAX];
    int32_t file[COUNT_MAX];
    size_t piece_count, stored_count;
};

static void cut_box(struct cutting *cutting, const uint64_t *offsets, const uint64_t *sizes)
{
    size_t dim = random_below(&cutting->seed, DIMS + 1);
    uint64_t *own_offsets = arena_copy(&cutting->arena, offsets, sizeof cutting->sizes),
             *own_sizes = arena_copy(&cutting->arena, sizes, sizeof cutting->sizes);
    struct tensor box = {.dims = DIMS, .sizes = {sizes[0], sizes[1], sizes[2]}};

    if (dim < DIMS && sizes[dim] > 1) {
        own_sizes[dim] = 1 + random_below(&cutting->seed, sizes[dim] - 1);
        cut_box(cutting, own_offsets, own_sizes);
        own_offsets[dim] += own_sizes[dim];
        own_sizes[dim] = sizes[dim] - own_sizes[dim];
        cut_box(cutting, own_offsets, own_sizes);
        return;
    }
    tensor_set_strides(&box, random_below(&cutting->seed, 2));
    cutting->pieces[cutting->piece_count++] =
        (struct stored_piece){scratch_path("pieces"),
                              -1,
                              cutting->stored_count * sizeof(int32_t),
                              own_offsets,
                              own_sizes,
                              .strides = arena_copy(&cutting->arena, box.strides, sizeof cutting->sizes)};
    for (uint64_t n = 0; n < tensor_count(&box); n++) {
        uint64_t at[] = {n / sizes[2] / sizes[1], n / sizes[2] % sizes[1], n % sizes[2]}, place = 0, index = 0;

        for (size_t d = 0; d < DIMS; d++) {
            place += at[d] * box.strides[d];
            index = index * cutting->sizes[d] + offsets[d] + at[d];
        }
        cutting->file[cutting->stored_count + place] = (int32_t)index;
    }
    cutting->stored_count += tensor_count(&box);
}

static struct tensor_view random_view(uint64_t *seed, uint64_t count)
{
    struct tensor_view view = {.start = random_below(seed, count), .dims = 2};
    uint64_t room = count - 1 - view.start;

    for (unsigned dim = 0; dim < view.dims; dim++) {
        view.strides[dim] = 1 + random_below(seed, 8);
        view.sizes[dim] = 1 + random_below(seed, room / view.strides[dim] + 1);
        room -= (view.sizes[dim] - 1) * view.strides[dim];
    }
    return view;
}

TEST(test_any_view_of_any_pieces_reads_the_elements_that_it_names)
{
    for (uint64_t round = 0; round < 300; round++) {
        struct cutting cutting = {.seed = round};
        struct stored_tensor stored = {DTYPE_INT32, .shape = {cutting.sizes, DIMS, true}};

        for (size_t dim = 0; dim < DIMS; dim++)
            cutting.sizes[dim] = 1 + random_below(&cutting.seed, 6);
        cut_box(&cutting, (uint64_t[DIMS]){0}, cutting.sizes);
        scratch_write("pieces", STR_BYTES(cutting.file));
        assert_false(stored_set_pieces(&stored, cutting.pieces, cutting.piece_count - 1, &err));
        REQUIRE(stored_set_pieces(&stored, cutting.pieces, cutting.piece_count, &err));
        for (int turn = 0; turn < 4; turn++) {
            struct tensor_view view =
                turn ? random_view(&cutting.seed, stored.count) : (struct tensor_view){0, 1, {stored.count}, {1}};
            struct tensor tensor;
            double number;

            stored_view(&stored, &view, &tensor);
            struct tensor_reader *reader =
                tensor_reader_create(&cutting.arena, &tensor, view_count(&view), kernel_fastest());
            for (uint64_t n = 0; n < view_count(&view); n++) {
                REQUIRE(tensor_read(reader, READ_REAL, n, 1, &number, &err));
                assert_int_equal((uint64_t)number, view_address(&view, n));
            }
        }
        arena_free(&cutting.arena);
    }
}

/* Rounding to the nearest is tolerated, and the other neighbour is not. */
TEST(test_the_tolerance_of_a_dtype_is_half_its_step)
{
    static const enum dtype narrow[] = {DTYPE_BFLOAT16, DTYPE_FLOAT16, DTYPE_FLOAT8_E4M3FN, DTYPE_FLOAT8_E5M2};
    uint64_t seed = 1;

    for (int round = 0; round < 20000; round++) {
        enum dtype dtype = narrow[round % (int)ARRAY_LEN(narrow)];
        const struct tolerance tolerance = {1, dtypes[dtype].roundoff, dtype_least_step(dtype) / 2, false};
        float exact = ldexpf(1 + (float)random_below(&seed, 1 << 23) * 0x1p-23F, 5 - (int)random_below(&seed, 30)),
              near = (float)dtype_round(dtype, exact);
        float far = near + copysignf(2 * dtypes[dtype].roundoff * float_binade(near) + 2 * (float)tolerance.least,
                                     near - exact);

        assert_int_equal(tolerance_count_floats(&tolerance, &near, &exact, 1).intolerable, 0);
        assert_int_equal(tolerance_count_floats(&tolerance, &far, &exact, 1).intolerable, 1);
        assert_true(tolerance_allows(&tolerance, near, exact) && !tolerance_allows(&tolerance, far, exact));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_damaged_checkpoint_is_refused_by_name_or_pairs_with_itself),
        cmocka_unit_test(test_any_view_of_any_pieces_reads_the_elements_that_it_names),
        cmocka_unit_test(test_the_tolerance_of_a_dtype_is_half_its_step),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
