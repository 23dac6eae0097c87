#include <stdlib.h>

#include "engine/pair/mapping/needles.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum { NEEDLES_MAX = 24 };

/* Few letters, so that texts repeat and hold each other; the two ends of a byte's range are among them. */
static struct str random_text(struct arena *arena, uint64_t *seed, size_t length)
{
    char *text = arena_alloc(arena, length + 1);

    for (size_t i = 0; i < length; i++)
        text[i] = "a\0\xff"[random_below(seed, 3)];
    return (struct str){text, length};
}

TEST(test_each_occurrence_of_each_text_is_found_once)
{
    struct arena arena = {0};
    needle_hits hits = {0};
    uint64_t seed = 1;

    for (size_t round = 0; round < 2000; round++) {
        struct str texts[NEEDLES_MAX], haystack = random_text(&arena, &seed, random_below(&seed, 20));
        size_t count = round % NEEDLES_MAX, found[NEEDLES_MAX] = {0};

        for (size_t i = 0; i < count; i++)
            texts[i] = random_text(&arena, &seed, 1 + random_below(&seed, 4));
        needles_find(needles_create(&arena, texts, count), haystack, &hits);
        for (size_t i = 0; i < hits.count; i++)
            found[hits.items[i]]++;
        for (size_t i = 0; i < count; i++) {
            size_t expected = 0;

            for (size_t at = 0; at < haystack.len; at++)
                expected += str_starts_with(str_skip(haystack, at), texts[i]);
            assert_int_equal(found[i], expected);
        }
        arena_reset(&arena);
    }
    free(hits.items);
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_each_occurrence_of_each_text_is_found_once)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
