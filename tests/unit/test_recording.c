#include "base/file.h"
#include "engine/formats/format.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/recording_check.h"
#include "tests/support/scratch.h"

static struct error err;

static void assert_refused(const char *name, struct str content)
{
    struct arena arena = {0};

    scratch_write(name, content);
    assert_null(dump_load(&arena, scratch_path("recording.json"), NULL, &err));
    assert_contains(err.text, scratch_path(name));
    arena_free(&arena);
}

TEST(test_any_cut_and_any_changed_bit_of_the_numbers_is_refused_by_name)
{
    struct buffer head = {0}, numbers = {0};
    uint64_t seed = 1;

    REQUIRE(file_read("examples/recordings/checked/step0/rank0/recording.json", 1 << 20, &head, &err));
    REQUIRE(file_read("examples/recordings/checked/step0/rank0/numbers.bin", 1 << 20, &numbers, &err));
    for (int round = 0; round < 100; round++) {
        char *byte = &numbers.data[random_below(&seed, numbers.len)], before = *byte;

        scratch_write("numbers.bin", buffer_str(&numbers));
        assert_refused("recording.json", str_slice(buffer_str(&head), 0, random_below(&seed, head.len)));
        scratch_write("recording.json", buffer_str(&head));
        assert_refused("numbers.bin", str_slice(buffer_str(&numbers), 0, random_below(&seed, numbers.len)));
        *byte = (char)(before ^ 1 << random_below(&seed, 8));
        assert_refused("numbers.bin", buffer_str(&numbers));
        *byte = before;
    }
    buffer_free(&head);
    buffer_free(&numbers);
}

TEST(test_changed_records_are_refused_by_name_or_judged)
{
    static const char *const seeds[] = {"plain", "checked", "data-parallel", "sharded", "small"};
    enum { ROUNDS = 40 };
    struct buffer path = {0}, packed = {0};
    uint64_t seed = 1;
    size_t judged = 0;

    for (size_t i = 0; i < ARRAY_LEN(seeds); i++, path.len = 0) {
        buffer_printf(&path, "tests/fuzz/seeds/recording/%s", seeds[i]);
        for (int round = 0; round < ROUNDS; round++) {
            REQUIRE(file_read(buffer_cstr(&path), 1 << 20, &packed, &err));
            for (int turn = 0; round && turn <= round % 3; turn++)
                recording_change(packed.data, packed.len, &seed);
            if (recording_check(buffer_str(&packed), &err)) {
                judged++;
            } else {
                assert_int_not_equal(round, 0);
                assert_contains(err.text, scratch_path("run/rank0/"));
            }
        }
    }
    assert_in_range(judged, ARRAY_LEN(seeds) * ROUNDS / 4, ARRAY_LEN(seeds) * ROUNDS * 9 / 10);
    buffer_free(&path);
    buffer_free(&packed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_cut_and_any_changed_bit_of_the_numbers_is_refused_by_name),
        cmocka_unit_test(test_changed_records_are_refused_by_name_or_judged),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
