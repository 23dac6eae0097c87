/* Reading a dump and writing its table or its graph all reuse their work on a value that comes again. No result may
 * show it. */
#include "engine/formats/format.h"
#include "engine/report/columns.h"
#include "engine/report/parameter_text.h"
#include "tests/support/check.h"
#include "tests/support/load_check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

static struct arena arena;
static uint64_t seed = 1;

#define ANY(...) \
    ((const char *const[]){__VA_ARGS__})[random_below(&seed, ARRAY_LEN(((const char *const[]){__VA_ARGS__})))]

static bool one_in(uint64_t count)
{
    return random_below(&seed, count) == 0;
}

/* Statistics have a seed of their own, so that a call can come again with other ones. */
static const char *any_statistic(void)
{
    static const char *const odd[] = {
        "0.0",       "-0.0",  "0",    "1",     "true",  "null",  "NaN",
        "-Infinity", "1e-07", "1.50", "1.5e3", "'1.5'", "[1.5]", "123456789012345678901234567890"};
    static uint64_t own_seed = 1;

    return random_below(&own_seed, 6) ? "1.5" : odd[random_below(&own_seed, ARRAY_LEN(odd))];
}

/* Test data is written with ' for ". */
static void add_leaf(struct buffer *out)
{
    static const char *const names[] = {"Max", "Min", "Mean", "Norm"};

    if (one_in(4)) {
        buffer_printf(out, "%s",
                      ANY("null", "null", "{'type': 'int', 'value': 0}", "{'type': 'int', 'value': 1}", "{}", "7",
                          "{'type': 'str', 'value': '}'}", "{'type': 'str', 'value': '}a'}", "{'k': null}",
                          "{'class_type': 'torch.distributed.P2POp', 'tensor': null, 'peer': 1}"));
        return;
    }
    buffer_printf(out, "{'type': 'T', %s",
                  one_in(4) ? ANY("", "'dtype': '', ", "'dtype': 'g', ", "'dtype': 'f', 'Max' : 3, ",
                                  "'dtype': 'f', 'in': {", "'dtype': 'f', 'a\\'Max': 2, ")
                            : "'dtype': 'f', 'shape': [2], ");
    bool is_nested = out->data[out->len - 1] == '{';
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        buffer_printf(out, "%s'%s': %s", i ? ",\n " : "", names[i], any_statistic());
    if (one_in(3))
        buffer_printf(out, ", %s",
                      ANY("'requires_grad': true", "'Max': 9", "'\\u004dean': 9", "'md5': 'a'", "'md5': 'b'",
                          "'md5': null", "'md5': 2.5", "'md5': NaN", "'data_name': 'a.pt'"));
    buffer_add(out, is_nested ? STR("}}") : STR("}"));
}

static void add_part(struct buffer *out, unsigned depth)
{
    if (depth > 0 ? !one_in(8) : one_in(8)) {
        add_leaf(out);
        return;
    }
    bool is_object = one_in(3);
    buffer_add_char(out, is_object ? '{' : '[');
    for (uint64_t i = 0, count = random_below(&seed, 4); i < count; i++) {
        buffer_add(out, i ? STR(", ") : STR(""));
        if (is_object)
            buffer_printf(out, "'%s': ", ANY("a", "b", "c", "d", "\\u0061", "src", "type", "class_type"));
        add_part(out, depth + 1);
    }
    buffer_add_char(out, is_object ? '}' : ']');
}

static const struct dump *try_load(struct buffer *text, struct error *err)
{
    for (size_t i = 0; i < text->len; i++)
        if (text->data[i] == '\'')
            text->data[i] = '"';
    const struct dump *dump = dump_load(&arena, scratch_write("dump.json", buffer_str(text)), NULL, err);
    buffer_free(text);
    return dump;
}

/* It is several times the reader's window. Its second half goes round a few calls, as a model's layers do. */
static const struct dump *any_dump(void)
{
    struct buffer text = {0};
    struct error err;

    buffer_add(&text, STR("{'data': {"));
    for (unsigned op = 0; op < 6000; op++) {
        const char *phase = one_in(5) ? "parameters_grad" : "forward";

        if (op >= 3000)
            seed = op / 300 * 7 + op % 7;
        buffer_printf(&text, "%s'Torch.f.%u.%s': {", op ? ", " : "", op, op % 53 ? phase : "parameters_grad");
        for (uint64_t i = 0, count = random_below(&seed, 4); i < count; i++) {
            buffer_printf(&text, "%s'%s': ", i ? ", " : "",
                          ANY("input_args", "input_kwargs", "input", "parameters", "output", "other"));
            add_part(&text, 0);
        }
        buffer_add_char(&text, '}');
    }
    buffer_add(&text, STR("}}"));
    const struct dump *dump = try_load(&text, &err);
    REQUIRE(dump);
    return dump;
}

TEST(skimmed_ops_equal_those_that_are_parsed_in_full)
{
    const struct dump *dump = any_dump();
    const struct call *differing = load_check(dump);

    assert_true(dump->value_count > 3000);
    assert_str(differing ? differing->label : STR(""), "");
}

#define TENSOR(max) "{'type': 'T', 'dtype': 'f', 'Max': " max ", 'Min': 1, 'Mean': 1, 'Norm': 1}"

TEST(a_fault_among_known_leaves_is_refused)
{
    static const char *const faulty[] = {
        "{'output': [null,]}",
        "{'output': [null null]}",
        "{'output': [nullx]}",
        "{'output': [null}}",
        "{'output': [null],}",
        "{'output': {'a': null,}}",
        "{'output': [" TENSOR("1.") "]}",
        "{'output': [" TENSOR("01") "]}",
        "{'output': [" TENSOR("") "]}",
    };

    for (size_t i = 0; i < ARRAY_LEN(faulty); i++) {
        struct buffer text = {0};
        struct error err;

        buffer_printf(&text, "{'data': {'T.f.0.forward': {'output': [null, %s]},\n'T.f.1.forward': %s}}", TENSOR("1"),
                      faulty[i]);
        assert_null(try_load(&text, &err));
        assert_contains(err.text, "line 2, column");
    }
}

TEST(a_fault_in_a_known_call_is_refused)
{
    static const char *const faulty[] = {"1.", "15 5", "1.5.", "", "1.5, 'Norm'"};

    for (size_t i = 0; i < ARRAY_LEN(faulty); i++) {
        struct buffer text = {0};
        struct error err;

        buffer_add(&text, STR("{'data': {"));
        for (unsigned op = 0; op < 20; op++)
            buffer_printf(&text,
                          "'T.f.%u.forward': {'output': [{'type': 'T', 'dtype': 'f', 'Max': 1, 'Min': 1, 'Mean': 1, "
                          "'Norm': %s}]},\n",
                          op, op == 10 ? faulty[i] : "1.5");
        buffer_add(&text, STR("'T.f.20.forward': {}}}"));
        assert_null(try_load(&text, &err));
        assert_contains(err.text, "line 11, column");
    }
}

TEST(a_leaf_that_a_repeated_key_replaces_leaves_no_trace)
{
    struct buffer text = {0};
    struct error err;

    buffer_add(&text, STR("{'data': {'T.f.0.forward': {'output': [{'type': 'mindspore.Tensor', 'md5': 'a'}],"
                          "'output': [null]}}}"));
    const struct dump *dump = try_load(&text, &err);
    REQUIRE(dump);
    assert_false(dump->has_md5);
    assert_int_equal(dump->framework, FRAMEWORK_PYTORCH);
}

TEST(recalled_cells_equal_those_that_are_made_anew)
{
    const struct table_columns columns = {.mode = MODE_STATISTICS};
    const struct dump *dump = any_dump();
    const struct value *values[1500];
    size_t count = 0;

    for (size_t i = 0; i < dump->call_count; i++)
        for (size_t k = 0; k < dump->calls[i].value_count && count < ARRAY_LEN(values); k++)
            values[count++] = &dump->calls[i].values[k];

    for (enum sheet_format format = SHEET_CSV; format <= SHEET_XLSX; format++) {
        struct sheet_rows recalled = {.format = format}, anew = {.format = format};
        struct line_encoder kept = {0};

        for (size_t i = 1; i < count; i++) {
            struct line line = {.target = values[i], .golden = values[i - i % 2]};
            struct line_encoder fresh = {0};

            line_measure_statistics(DIALECT_TABLE, &line);
            columns_add_line(&columns, &recalled, &kept, &line, STR(""));
            columns_add_line(&columns, &anew, &fresh, &line, STR(""));
            line_encoder_free(&fresh);
        }
        assert_true(anew.cells.len > 0 && str_equal(buffer_str(&recalled.cells), buffer_str(&anew.cells)));
        line_encoder_free(&kept);
        sheet_rows_free(&recalled);
        sheet_rows_free(&anew);
    }
}

TEST(recalled_parameters_equal_those_that_are_made_anew)
{
    static struct parameter_printer kept, fresh;
    const struct dump *dump = any_dump();
    const struct value *before = NULL;
    struct buffer recalled[2] = {0}, anew[2] = {0};
    size_t count = 0;

    parameter_printer_reset(&kept, MODE_STATISTICS);
    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        for (const struct value *value = call->values; value < call->values + call->value_count; before = value++) {
            const struct node node = {call->label, call, .values = value, .value_count = 1};
            struct line line = {.target = value, .golden = count++ % 2 ? before : value};
            const struct line *lines = count % 5 ? &line : NULL;

            lines_judge(&(struct judging){MODE_STATISTICS, .dialect = DIALECT_GRAPH}, &line, 1);
            parameter_printer_reset(&fresh, MODE_STATISTICS);
            parameters_print(&kept, &node, lines, &recalled[0], &recalled[1]);
            parameters_print(&fresh, &node, lines, &anew[0], &anew[1]);
            for (size_t i = 0; i < 2; i++)
                assert_str(buffer_str(&recalled[i]), buffer_cstr(&anew[i]));
        }
    }
    assert_true(count > 3000);
    for (size_t i = 0; i < 2; i++) {
        buffer_free(&recalled[i]);
        buffer_free(&anew[i]);
    }
    parameter_printer_fini(&kept);
    parameter_printer_fini(&fresh);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(skimmed_ops_equal_those_that_are_parsed_in_full),
        cmocka_unit_test(a_fault_among_known_leaves_is_refused),
        cmocka_unit_test(a_fault_in_a_known_call_is_refused),
        cmocka_unit_test(a_leaf_that_a_repeated_key_replaces_leaves_no_trace),
        cmocka_unit_test(recalled_cells_equal_those_that_are_made_anew),
        cmocka_unit_test(recalled_parameters_equal_those_that_are_made_anew),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    arena_free(&arena);
    return failed;
}
