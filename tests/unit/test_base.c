#include <malloc.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/json_writer.h"
#include "base/map.h"
#include "base/text_file.h"
#include "base/utf8.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

TEST(segments_are_taken_from_either_end)
{
    struct str name = STR("Module..fc.forward");

    assert_int_equal(str_segment_count(name), 4);
    assert_str(str_segment(name, 1), "");
    assert_str(str_segment(name, 2), "fc");
    assert_str(str_segment(name, 4), "");
    assert_str(str_pop_last(&name), "forward");
    assert_str(str_pop_first(&name), "Module");
    assert_str(name, ".fc");
}

TEST(searches_find_the_first_and_the_last_occurrence)
{
    assert_int_equal(str_find(STR("a.b.a.b"), STR("a.b")), 0);
    assert_int_equal(str_find_last(STR("a.b.a.b"), STR("a.b")), 4);
    assert_int_equal(str_find(STR("a.b.a."), STR(".a.b")), STR_NOT_FOUND);
}

TEST(a_map_keeps_every_key_while_it_grows)
{
    struct arena arena = {0};
    struct map map;

    map_init(&map, &arena, 0);
    for (size_t i = 0; i < 10000; i++)
        map_put(&map, arena_printf(&arena, "key%zu", i), NULL)->number = i;
    for (size_t i = 0; i < 10000; i++)
        assert_int_equal(map_find(&map, arena_printf(&arena, "key%zu", i))->number, i);
    assert_null(map_find(&map, STR("key")));
    assert_int_equal(map.count, 10000);
    arena_free(&arena);
}

#if !__GLIBC_PREREQ(2, 33)
#define mallinfo2 mallinfo
#endif

TEST(large_arenas_stay_off_the_heap_after_one_was_freed)
{
    struct arena arena = {0};

    arena_prepare_heap();
    size_t before = mallinfo2().arena;
    arena_alloc(&arena, 8 << 20);
    arena_free(&arena);
    for (int i = 0; i < 64; i++)
        arena_alloc(&arena, 1 << 20);
    assert_in_range(mallinfo2().arena, 0, before + (16 << 20));
    arena_free(&arena);
}

TEST(a_reset_arena_uses_its_memory_again)
{
    struct arena arena = {0};
    void *first = arena_alloc(&arena, 5 << 20);

    arena_reset(&arena);
    assert_ptr_equal(arena_alloc(&arena, 4 << 20), first);
    arena_free(&arena);
}

TEST(json_strings_are_escaped_at_any_position)
{
    struct buffer out = {0};

    buffer_add_json_string(&out, STR("0123456789\"0123456789\\é0123456\n\x01"));
    assert_str(buffer_str(&out), "\"0123456789\\\"0123456789\\\\é0123456\\n\\u0001\"");
    buffer_free(&out);
}

static void put_sample(struct json_writer json)
{
    json.out->len = 0;
    json_open(&json, NULL, '{');
    json_open(&json, "a", '[');
    json_put_double(&json, NULL, 1);
    json_put_text(&json, NULL, STR("\t\xf0\x9f\x98\x80\xff"));
    json_close(&json, ']');
    json_open(&json, "b", '{');
    json_close(&json, '}');
    json_open_line(&json, "c", '[');
    json_put_number(&json, NULL, 1);
    json_put_encoded(&json, NULL, STR("null"));
    json_close(&json, ']');
    json_close(&json, '}');
}

TEST(json_is_laid_out_as_python_lays_it_out)
{
    struct buffer out = {0};

    put_sample((struct json_writer){.out = &out, .tight = true});
    assert_str(buffer_str(&out), "{\"a\":[1.0,\"\\t\xf0\x9f\x98\x80\xef\xbf\xbd\"],\"b\":{},\"c\":[1,null]}");
    put_sample((struct json_writer){.out = &out, .ascii = true});
    assert_str(buffer_str(&out), "{\"a\": [1.0, \"\\t\\ud83d\\ude00\\ufffd\"], \"b\": {}, \"c\": [1, null]}");
    put_sample((struct json_writer){.out = &out, .indent = 1, .ascii = true, .ends_line = true});
    assert_str(buffer_str(&out),
               "{\n \"a\": [\n  1.0,\n  \"\\t\\ud83d\\ude00\\ufffd\"\n ],\n \"b\": {},\n \"c\": [1, null]\n}\n");
    buffer_free(&out);
}

TEST(invalid_utf8_is_replaced)
{
    struct buffer out = {0};

    utf8_repair(&out, STR("é\xc0\x80\xed\xa0\x80😀\xf0\x9f"));
    assert_str(buffer_str(&out), "é�����😀��");
    buffer_free(&out);
}

TEST(text_files_read_alike_in_every_encoding)
{
    static const struct str saved[] = {
        STR_INIT("é😀"),
        STR_INIT("\xef\xbb\xbfé😀"),
        STR_INIT("\xff\xfe\xe9\x00\x3d\xd8\x00\xde"),
        STR_INIT("\xfe\xff\x00\xe9\xd8\x3d\xde\x00"),
        STR_INIT("\xff\xfe\xff\xfe\xe9\x00\x3d\xd8\x00\xde"), /* Converted along with UTF-8's mark. */
        STR_INIT("\xff\xfe\xe9\x00\x3d\xd8\x00\xde\x0a"),     /* Cut off. */
    };
    struct buffer text = {0};
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(saved); i++) {
        assert_true(file_read_text(scratch_write("text", saved[i]), 100, &text, &err));
        assert_str(buffer_str(&text), "é😀");
    }
    assert_false(file_read_text(scratch_write("text", STR("\xff\xfex\0\x00\xdey\0")), 100, &text, &err));
    assert_contains(err.text, "text: is not valid UTF-16 at byte 4");
    buffer_free(&text);
}

TEST(a_fifo_is_refused_without_waiting_for_a_writer)
{
    struct error err;
    uint64_t size;

    assert_int_equal(mkfifo(scratch_path("fifo"), 0600), 0);
    assert_int_equal(file_open(scratch_path("fifo"), &size, &err), -1);
    assert_contains(err.text, "fifo: is a FIFO");
}

TEST(a_long_context_gives_way_to_the_cause)
{
    struct error err;

    error_set(&err, "the cause");
    error_prefix(&err, "%5000s", "path");
    assert_true(str_ends_with(str_from(err.text), STR(": the cause")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(segments_are_taken_from_either_end),
        cmocka_unit_test(searches_find_the_first_and_the_last_occurrence),
        cmocka_unit_test(a_map_keeps_every_key_while_it_grows),
        cmocka_unit_test(large_arenas_stay_off_the_heap_after_one_was_freed),
        cmocka_unit_test(a_reset_arena_uses_its_memory_again),
        cmocka_unit_test(json_strings_are_escaped_at_any_position),
        cmocka_unit_test(json_is_laid_out_as_python_lays_it_out),
        cmocka_unit_test(invalid_utf8_is_replaced),
        cmocka_unit_test(text_files_read_alike_in_every_encoding),
        cmocka_unit_test(a_fifo_is_refused_without_waiting_for_a_writer),
        cmocka_unit_test(a_long_context_gives_way_to_the_cause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
