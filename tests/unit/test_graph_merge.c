/* Merges of random trees, whose few names collide in every way. */
#include "base/arena.h"
#include "base/buffer.h"
#include "engine/assemble/layout.h"
#include "tests/support/check.h"
#include "tests/support/merge_check.h"
#include "tests/support/random.h"

enum { CALLS_MAX = 40, SEEDS = 150 };

static struct str random_name(struct arena *arena, uint64_t *seed)
{
    static const char *const apis[] = {"Torch.matmul", "Distributed.all_reduce", "Torch.add", "Torch.add_rank1"};
    static const char *const modules[] = {"GPT",
                                          "decoder.Block",
                                          "decoder.layers.0.Layer",
                                          "decoder.layers.1.Layer",
                                          "decoder.layers.0.a.ColumnParallelLinear",
                                          "decoder.layers.0.b.RowParallelLinear"};
    const char *direction = random_below(seed, 3) ? "forward" : "backward";
    unsigned number = (unsigned)random_below(seed, 3), kind = (unsigned)random_below(seed, 12);

    if (kind < ARRAY_LEN(modules))
        return arena_printf(arena, "Module.%u.%s.%s.0", number % 2, modules[kind], direction);
    if (kind == ARRAY_LEN(modules))
        return number ? STR("optimizer") : STR("Apis_Between_Modules_All_Ranks.0");
    return arena_printf(arena, "%s.%u.%s", apis[kind % ARRAY_LEN(apis)], number, direction);
}

/* The ranks share `seed`, and each strays from that tree now and then. */
static struct str random_tree(struct arena *arena, uint64_t seed, uint64_t own_seed)
{
    struct str names[CALLS_MAX];
    struct buffer text = {0};
    size_t count = 1 + random_below(&seed, CALLS_MAX), modules = 0;

    for (size_t i = 0; i < count; i++) {
        uint64_t shared = random_next(&seed), *choice = random_below(&own_seed, 8) ? &shared : &own_seed;
        struct str name = random_name(arena, choice);

        buffer_printf(&text, "%c\"%.*s\": ", i ? ',' : '{', STR_ARG(name));
        if (modules && random_below(choice, 3))
            buffer_add_json_string(&text, names[random_below(choice, modules)]);
        else
            buffer_add(&text, STR("null"));
        if (name.data[0] != 'T' || random_below(choice, 8) == 0)
            names[modules++] = name;
    }
    struct str tree = arena_concat(arena, buffer_str(&text), STR("}"));
    buffer_free(&text);
    return tree;
}

TEST(test_any_trees_merge_into_one_that_loses_nothing)
{
    struct arena arena = {0};

    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct str trees[MERGE_CHECK_RANKS];

        for (size_t rank = 0; rank < MERGE_CHECK_RANKS; rank++)
            trees[rank] = random_tree(&arena, seed, ~(seed * MERGE_CHECK_RANKS + rank));
        const char *broken = merge_check(trees);
        if (broken)
            fail_msg("seed %d breaks: %s", (int)seed, broken);
        arena_reset(&arena);
    }
    arena_free(&arena);
}

TEST(test_a_stride_is_the_product_of_the_sizes_before_it)
{
    static const struct {
        char *order;
        size_t tp_stride, pp_stride;
    } cases[] = {{"tp-cp-ep-dp-pp", 1, 10}, {"tp-pp-dp", 1, 2}, {"pp-dp-ep-tp", 15, 1}, {"dp-tp-cp-pp", 5, 10}};
    const int64_t ranks = 30, tp = 2, pp = 3;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        const struct layout_flags flags = {{{&ranks, 1}, {&tp, 1}, {&pp, 1}}, &cases[i].order, 1};
        struct layout layout;
        struct error err;

        REQUIRE(layouts_resolve(&flags, 1, &layout, &err));
        assert_int_equal(layout.mesh.strides[AXIS_TENSOR], cases[i].tp_stride);
        assert_int_equal(layout.mesh.strides[AXIS_PIPELINE], cases[i].pp_stride);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_trees_merge_into_one_that_loses_nothing),
        cmocka_unit_test(test_a_stride_is_the_product_of_the_sizes_before_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
