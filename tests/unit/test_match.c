#include "engine/compare/match.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum { ROWS_MAX = 24 };

static struct rows random_rows(struct arena *arena, uint64_t *seed)
{
    static const char keys[] = "abcde";
    struct rows rows = {.items = ARENA_ARRAY(arena, struct row, ROWS_MAX), .count = random_below(seed, ROWS_MAX)};

    for (size_t i = 0; i < rows.count; i++)
        rows.items[i].key = (struct str){&keys[random_below(seed, sizeof keys - 1)], 1};
    return rows;
}

static size_t search(const struct rows *rows, size_t start, size_t end, struct str key)
{
    while (start < end && !str_equal(rows->items[start].key, key))
        start++;
    return start;
}

/* The two queues, searched plainly. */
static void match_in_order_slowly(const struct rows *target, const struct rows *golden, struct match *matches)
{
    size_t t_start = 0, t_end = 0, g_start = 0, g_end = 0;

    while (t_end < target->count || g_end < golden->count) {
        t_end += t_end < target->count;
        g_end += g_end < golden->count;
        if (t_start == t_end || g_start == g_end)
            return;
        size_t t = t_end - 1, g = search(golden, g_start, g_end, target->items[t].key);
        if (g == g_end)
            t = search(target, t_start, t_end, golden->items[--g].key);
        if (t < t_end) {
            matches[t].golden = &golden->items[g];
            t_start = t + 1;
            g_start = g + 1;
        }
    }
}

static void match_exactly_slowly(const struct rows *target, const struct rows *golden, struct match *matches)
{
    bool taken[ROWS_MAX] = {0};

    for (size_t t = 0; t < target->count; t++)
        for (size_t g = 0; g < golden->count && !matches[t].golden; g++)
            if (!taken[g] && str_equal(target->items[t].key, golden->items[g].key)) {
                matches[t].golden = &golden->items[g];
                taken[g] = true;
            }
}

TEST(both_matchers_agree_with_their_plain_twins)
{
    struct arena arena = {0};
    uint64_t seed = 3;

    for (int round = 0; round < 5000; round++) {
        struct rows target = random_rows(&arena, &seed), golden = random_rows(&arena, &seed);
        struct match expected[ROWS_MAX] = {0};

        (round % 2 ? match_in_order_slowly : match_exactly_slowly)(&target, &golden, expected);
        const struct match *actual = (round % 2 ? match_in_order : match_exactly)(&arena, &target, &golden);
        for (size_t i = 0; i < target.count; i++)
            assert_ptr_equal(actual[i].golden, expected[i].golden);
        arena_reset(&arena);
    }
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_matchers_agree_with_their_plain_twins)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
