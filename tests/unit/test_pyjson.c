#include "engine/formats/json/pyjson.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

enum { WINDOW_SIZE = 128 << 10 };

static bool add_member(void *out, struct pyjson *reader, struct str key, struct error *err)
{
    struct pyval value;

    (void)key;
    if (!pyjson_read(reader, &value, err))
        return false;
    pyval_add_repr(out, &value);
    buffer_add_char(out, ';');
    return true;
}

/* Reads {"key": value, ...} as a dump is read. Gives each value's repr and a ";", or the error. */
static struct str read_members(struct buffer *out, struct str json)
{
    struct error err;

    out->len = 0;
    if (!pyjson_read_file(scratch_write("x.json", json), "it", add_member, out, &err)) {
        out->len = 0;
        buffer_add(out, str_from(strstr(err.text, "x.json")));
    }
    return str_from(buffer_cstr(out));
}

static const struct {
    const char *json, *repr;
} samples[] = {
    {"[NaN, Infinity, -Infinity, true, false, null]", "[nan, inf, -inf, True, False, None]"},
    {"[2, 2.0, -0, -0.0, 1E5, 1e-05, 1e999]", "[2, 2.0, 0, -0.0, 100000.0, 1e-05, inf]"},
    {"-9223372036854775808", "-9223372036854775808"},
    {"123456789012345678901234567890", "123456789012345678901234567890"},
    {"0.10000000149011612", "0.10000000149011612"},
    {"\"\\ud83d\\ude00 \\ud83d \\u0000 é\\u00e9 \\/\\t\"", "'😀 � \\x00 éé /\\t'"},
    {"[\"it's\", \"'\\\"\", \"\\\\\"]", "[\"it's\", '\\'\"', '\\\\']"},
    {"{\"a\": 1, \"b\": {}, \"a\": [[]]}", "{'a': [[]], 'b': {}}"},
    {"\t[\r\n1 ,\t{ \"k\"\n:2 } ]\r\n", "[1, {'k': 2}]"},
    {"-Infinity", "-inf"},
};

TEST(values_read_as_in_python_wherever_the_window_ends)
{
    struct buffer json = {0}, expected = {0}, out = {0};

    for (size_t i = 0; i < ARRAY_LEN(samples); i++) {
        expected.len = 0;
        buffer_printf(&expected, "%s;1;", samples[i].repr);
        for (size_t before_edge = 0; before_edge < strlen(samples[i].json) + 16; before_edge++) {
            json.len = 0;
            buffer_printf(&json, "{%*s\"k\": %s, \"z\": 1}", (int)(WINDOW_SIZE - before_edge), "", samples[i].json);
            assert_str(read_members(&out, buffer_str(&json)), buffer_cstr(&expected));
        }
    }
    buffer_free(&json);
    buffer_free(&expected);
    buffer_free(&out);
}

TEST(errors_name_the_line_the_column_and_the_cause)
{
    static const struct {
        const char *json, *error;
    } cases[] = {
        {"", "line 1, column 1: the file is empty; the training job was probably killed"},
        {"[]", "line 1, column 1: it should be a JSON object"},
        {"{\"a\": 1,\n \"é\": [1 2]}", "line 2, column 10: expected ',' or ']'"},
        {"\xef\xbb\xbf{'a': 1}", "line 1, column 2: replace the single quotes"},
        {"{\"a\": 1,}", "column 9: remove the comma"},
        {"{\"a\" 1}", "column 6: expected ':'"},
        {"{\"a\": nan}", "column 7: expected a value"},
        {"{\"a\": 1.}", "column 8: a number is malformed"},
        {"{\"a\": 01}", "column 8: expected ',' or '}'"},
        {"{\"a\": \"\\x\"}", "column 8: a string holds an invalid escape"},
        {"{\"a\": \"\xff\"}", "column 8: a string is not valid UTF-8"},
        {"{\"a\": \"\n\"}", "column 8: a string holds a line break"},
        {"{} {}", "column 4: text follows the end"},
    };
    struct buffer out = {0};

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_contains(read_members(&out, str_from(cases[i].json)).data, cases[i].error);
    buffer_free(&out);
}

TEST(a_file_cut_at_any_byte_is_called_cut_off)
{
    struct buffer json = {0}, out = {0};

    for (size_t i = 0; i < ARRAY_LEN(samples); i++)
        buffer_printf(&json, "%s\"k%zu\": %s", i ? ",\n" : "{", i, samples[i].json);
    for (size_t length = 1; length <= json.len; length++)
        assert_contains(read_members(&out, str_slice(buffer_str(&json), 0, length)).data, "the file is cut off");
    buffer_free(&json);
    buffer_free(&out);
}

TEST(nesting_past_the_limit_is_an_error)
{
    struct buffer json = {0}, out = {0};

    for (size_t depth = PYJSON_DEPTH_MAX - 1; depth < 1000000; depth *= 100) {
        json.len = 0;
        buffer_add(&json, STR("{\"k\": "));
        for (size_t i = 0; i < 2 * depth; i++)
            buffer_add_char(&json, i < depth ? '[' : ']');
        buffer_add_char(&json, '}');
        assert_contains(read_members(&out, buffer_str(&json)).data, depth < PYJSON_DEPTH_MAX ? "]];" : "nested deeper");
    }
    buffer_free(&json);
    buffer_free(&out);
}

TEST(repeated_keys_keep_their_first_place_in_dicts_of_any_size)
{
    struct buffer json = {0}, expected = {0}, out = {0};
    uint64_t seed = 7;

    for (int round = 0; round < 200; round++) {
        size_t order[30], last[30] = {0}, count = 0;

        json.len = expected.len = 0;
        buffer_add(&json, STR("{\"k\": {"));
        for (size_t i = 1, length = 1 + random_below(&seed, 60); i <= length; i++) {
            size_t key = random_below(&seed, ARRAY_LEN(last));
            if (!last[key])
                order[count++] = key;
            last[key] = i;
            buffer_printf(&json, "\"%zu\": %zu%s", key, i, i < length ? "," : "}}");
        }
        for (size_t i = 0; i < count; i++)
            buffer_printf(&expected, "%s'%zu': %zu%s", i ? ", " : "{", order[i], last[order[i]],
                          i + 1 < count ? "" : "};");
        assert_str(read_members(&out, buffer_str(&json)), buffer_cstr(&expected));
    }
    buffer_free(&json);
    buffer_free(&expected);
    buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_read_as_in_python_wherever_the_window_ends),
        cmocka_unit_test(errors_name_the_line_the_column_and_the_cause),
        cmocka_unit_test(a_file_cut_at_any_byte_is_called_cut_off),
        cmocka_unit_test(nesting_past_the_limit_is_an_error),
        cmocka_unit_test(repeated_keys_keep_their_first_place_in_dicts_of_any_size),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
