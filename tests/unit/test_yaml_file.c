#include "tests/support/check.h"

#include "base/utf8.h"
#include "engine/formats/yaml/yaml_file.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

static struct arena arena;
static struct error err;

static const struct yaml_file *load(struct str text)
{
    return yaml_file_load(&arena, scratch_write("file.yaml", text), &err);
}

static void print(struct buffer *out, const struct yaml_value *value)
{
    if (value->kind == YAML_TEXT) {
        buffer_add(out, value->is_null ? STR("<null>") : value->text);
        return;
    }
    buffer_add_char(out, value->kind == YAML_LIST ? '[' : '{');
    for (size_t i = 0; i < value->count; i++) {
        buffer_add(out, i ? STR(" ") : STR(""));
        if (value->kind == YAML_MAP)
            buffer_printf(out, "%.*s=", STR_ARG(value->pairs[i].key));
        print(out, value->kind == YAML_MAP ? &value->pairs[i].value : &value->items[i]);
    }
    buffer_add_char(out, value->kind == YAML_LIST ? ']' : '}');
}

static void assert_reads_as(struct str text, const char *expected)
{
    const struct yaml_file *file = load(text);
    struct buffer out = {0};

    REQUIRE(file);
    print(&out, &file->root);
    assert_str(buffer_str(&out), expected);
    buffer_free(&out);
}

TEST(test_every_scalar_is_text)
{
    assert_reads_as(STR("010: no\n1e3: 1.50\nlist: [0x1f, 'null', ~, true]\n? long\n: \"a\\tb\"\nnone:\n"),
                    "{010=no 1e3=1.50 list=[0x1f null <null> true] long=a\tb none=<null>}");
}

TEST(test_a_file_saved_on_windows_reads_as_a_clean_one)
{
    assert_reads_as(STR("\xef\xbb\xbfk: v\r\nl:\r\n- \xc3\xa9\r\n"), "{k=v l=[\xc3\xa9]}");
    assert_reads_as(STR("\xff\xfek\0:\0 \0\xe9\0\r\0\n\0"), "{k=\xc3\xa9}");
    assert_reads_as(STR("\xfe\xff\0k\0:\0 \0\xe9"), "{k=\xc3\xa9}");
    assert_reads_as(STR("# \xd6\xd0\xce\xc4 in GBK\nk: v\n"), "{k=v}");
    assert_reads_as(STR("---\nk: v\n...\n---\n"), "{k=v}");
    assert_reads_as(STR("# nothing\n"), "<null>");
}

TEST(test_aliases_and_merges_resolve)
{
    assert_reads_as(STR("a: &x {p: 1, q: 2}\nb: *x\nc: {q: 3, <<: *x}\nd: {<<: [*x], p: 4}\n"),
                    "{a={p=1 q=2} b={p=1 q=2} c={q=3 p=1} d={p=4 q=2}}");
}

TEST(test_a_repeated_key_takes_the_first_place_and_is_remembered)
{
    const struct yaml_file *file = load(STR("a: 1\nb: 2\na: 3\nb: 2\n"));

    REQUIRE(file);
    assert_int_equal(file->replaced_count, 1);
    assert_int_equal(file->replaced[0].line, 1);
    assert_reads_as(STR("a: 1\nb: 2\na: 3\n"), "{a=3 b=2}");
}

TEST(test_errors_name_the_file_and_the_line)
{
    static const struct {
        const char *text, *message;
    } cases[] = {
        {"a: 1\nb: c: d\n", "file.yaml: line 2: not valid YAML"},
        {"a:\n\tb: c\n", "line 2: not valid YAML"},
        {"a: 1\nb: \"open\n\n", "starts on line 2"},
        {"a: 1\n\nb: \x01\n", "line 3: not valid YAML"},
        {"a: 1\nb: caf\xe9\n", "line 2: this text is not UTF-8"},
        {"a: 1\nb: *x\n", "line 2: the alias *x"},
        {"a: &x [*x]\n", "line 1: the alias *x"},
        {"a: 1\n[b]: 2\n", "line 2: expected a name as a key, found a list"},
        {"a: 1\n---\nb: 2\n", "line 3: a second document"},
        {"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "nested more than"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_null(load(str_from(cases[i].text)));
        assert_contains(err.text, cases[i].message);
    }
}

TEST(test_aliases_cannot_blow_up)
{
    struct buffer text = {0};

    buffer_printf(&text, "a0: &a0 [x, x]\n");
    for (int i = 1; i < 70; i++)
        buffer_printf(&text, "a%d: &a%d [*a%d, *a%d]\n", i, i, i - 1, i - 1);
    assert_null(load(buffer_str(&text)));
    assert_contains(err.text, "the aliases expand to more than");
    buffer_free(&text);
}

static void add_random_text(struct buffer *out, uint64_t *seed)
{
    static const uint32_t codes[] = {'a', 'N', '0', '.', '/',  '-',  ' ',  ':',  '#',  '"',    '\'',   '\\',   '<',
                                     '~', '*', '[', 0,   '\n', '\t', 0x7f, 0x85, 0xa0, 0x4e2d, 0x2028, 0xfeff, 0x1f600};
    size_t alphabet = random_below(seed, 2) ? 6 : ARRAY_LEN(codes);

    out->len = 0;
    for (size_t length = 1 + random_below(seed, random_below(seed, 10) ? 6 : 1500); length--;)
        utf8_encode(out, codes[random_below(seed, alphabet)]);
}

TEST(test_written_pairs_read_back)
{
    struct buffer key = {0}, value = {0}, text = {0};
    uint64_t seed = 1;

    for (int round = 0; round < 1000; round++) {
        add_random_text(&key, &seed);
        add_random_text(&value, &seed);
        text.len = 0;
        yaml_add_pair(&text, buffer_str(&key), buffer_str(&value));
        const struct yaml_file *file = load(buffer_str(&text));
        REQUIRE(file && file->root.kind == YAML_MAP && file->root.count == 1);
        assert_true(str_equal(file->root.pairs[0].key, buffer_str(&key)));
        assert_true(str_equal(file->root.pairs[0].value.text, buffer_str(&value)));
        assert_false(file->root.pairs[0].value.is_null);
        arena_reset(&arena);
    }
    buffer_free(&key);
    buffer_free(&value);
    buffer_free(&text);
}

TEST(test_pairs_are_written_as_pyyaml_writes_them)
{
    static const struct {
        const char *key, *value, *text;
    } cases[] = {
        {"Module.a.A.forward.0.input.0", "N/A", "Module.a.A.forward.0.input.0: N/A\n"},
        {"Module.é.名.😀", "Module.a: b's", "\"Module.\\xE9.\\u540D.\\U0001F600\": 'Module.a: b''s'\n"},
        {"Module.a b", "Module.名名名名名名名名名名名名名名 x.y",
         "Module.a b: \"Module.\\u540D\\u540D\\u540D\\u540D\\u540D\\u540D\\u540D\\u540D\\u"
         "540D\\u540D\\u540D\\\n  \\u540D\\u540D\\u540D x.y\"\n"},
        {"Module.aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
         "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
         "Module.word word word word word word word word word word word word wor"
         "d word word word word word end",
         "? Module.aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
         "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\n: Module.word "
         "word word word word word word word word word word word word word word\n"
         "  word word word end\n"},
    };
    struct buffer text = {0};

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        text.len = 0;
        yaml_add_pair(&text, str_from(cases[i].key), str_from(cases[i].value));
        assert_str(buffer_str(&text), cases[i].text);
    }
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_scalar_is_text),
        cmocka_unit_test(test_a_file_saved_on_windows_reads_as_a_clean_one),
        cmocka_unit_test(test_aliases_and_merges_resolve),
        cmocka_unit_test(test_a_repeated_key_takes_the_first_place_and_is_remembered),
        cmocka_unit_test(test_errors_name_the_file_and_the_line),
        cmocka_unit_test(test_aliases_cannot_blow_up),
        cmocka_unit_test(test_written_pairs_read_back),
        cmocka_unit_test(test_pairs_are_written_as_pyyaml_writes_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
