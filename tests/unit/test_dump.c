#include "engine/formats/format.h"
#include "engine/formats/msprobe/files.h"
#include "engine/formats/msprobe/leaf.h"
#include "engine/infer/structure.h"
#include "engine/model/dump.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

static struct arena arena;

/* Test data is written with ' for ". */
static const char *write_json(const char *name, const char *json)
{
    char *text = (char *)arena_str(&arena, str_from(json)).data;

    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    return scratch_write(name, str_from(text));
}

static const struct dump *load(const char *json)
{
    struct error err;
    const struct dump *dump = dump_load(&arena, write_json("dump.json", json), NULL, &err);

    REQUIRE(dump);
    return dump;
}

TEST(values_come_in_section_order_with_their_places)
{
    static const char *const suffixes[] = {".input.0", ".input.1.0", ".input.m.type", ".parameters.w", ".output.0"};
    const struct dump *dump = load("{'data': {'Module.a.A.forward.0': {'output': [null], 'parameters': {'w': null},"
                                   "'input_kwargs': {'m': {'type': null}}, 'input_args': [null, [null, 3, []], {}]}}}");
    const struct call *call = dump_find(dump, STR("Module.a.A.forward.0"));

    assert_int_equal(call->value_count, ARRAY_LEN(suffixes));
    for (size_t i = 0; i < ARRAY_LEN(suffixes); i++)
        assert_str(call->values[i].place->suffix, suffixes[i]);
    assert_int_equal(call->values[1].place->index, 1);
    assert_int_equal(call->values[1].place->depth, 2);
    assert_false(call->values[1].place->in_object);
    assert_true(call->values[2].place->in_object);
    assert_str(call->callee->label, "Module.a.A");
}

TEST(tensors_share_a_form_only_when_all_but_their_statistics_agree)
{
    const struct dump *dump = load("{'data': {'Torch.f.0.forward': {'output': ["
                                   "{'type': 'T', 'dtype': 'f', 'shape': [2], 'Max': 1.5, 'md5': 'aa'},"
                                   "{'type': 'T', 'dtype': 'f', 'shape': [2], 'Max': 7, 'md5': null},"
                                   "{'type': 'T', 'dtype': 'f', 'shape': [2.0], 'Max': 7, 'md5': null}]}}}");
    const struct value *values = dump->calls[0].values;

    assert_ptr_equal(values[0].form, values[1].form);
    assert_ptr_not_equal(values[1].form, values[2].form);
    assert_true(values[0].stats[STAT_MAX] == 1.5);
    assert_int_equal(values[1].stats[STAT_MAX], 7);
    assert_str(value_shown_checksum(&values[0]), "aa");
    assert_str(value_shown_checksum(&values[1]), "00000000");
    assert_true(dump->has_md5);
}

TEST(an_xor_dump_holds_a_0d_float_as_its_number)
{
    const struct dump *xors = load("{'task': 'statistics', 'data': {'Torch.f.0.forward': {'output': ["
                                   "{'type': 'T', 'dtype': 'f', 'shape': [2], 'md5': '0x81d6424405679947'},"
                                   "{'type': 'T', 'dtype': 'f', 'shape': [], 'md5': 6.25},"
                                   "{'type': 'T', 'dtype': 'f', 'shape': [], 'md5': -Infinity}]}}}");
    const struct dump *crc = load("{'task': 'statistics', 'data': {'Torch.f.0.forward': {'output': ["
                                  "{'type': 'T', 'dtype': 'f', 'shape': [2], 'Max': 1.0, 'md5': '05679947'}]}}}");
    const struct value *values = xors->calls[0].values;
    enum dump_mode mode;
    struct error err;

    assert_int_equal(xors->checksum_kind, CHECKSUM_XOR);
    assert_int_equal(crc->checksum_kind, CHECKSUM_CRC);
    assert_int_equal(values[0].stat_kinds[STAT_MAX], SCALAR_ABSENT);
    assert_str(value_shown_checksum(&values[1]), "6.25");
    assert_true(values[1].stats[STAT_MIN] == 6.25);
    assert_ptr_equal(values[1].form, values[2].form);
    assert_str(value_shown_checksum(&values[2]), "-inf");
    assert_true(dump_pair_mode(xors, xors, &mode, &err));
    assert_int_equal(mode, MODE_MD5);
    assert_false(dump_pair_mode(crc, xors, &mode, &err));
    assert_contains(err.text, "dump both runs with the same summary_mode");
}

TEST(a_repeated_op_takes_the_first_ones_place)
{
    const struct dump *dump = load("{'data': {'T.a.0.forward': {}, 'T.b.0.forward': {},"
                                   "'T.a.0.forward': {'output': [null]}}, 'task': 'tensor'}");

    assert_int_equal(dump->call_count, 2);
    assert_int_equal(dump->calls[0].value_count, 1);
    assert_str(dump->task, "tensor");
}

TEST(an_old_dump_names_its_framework_by_its_first_tensor)
{
    assert_int_equal(load("{'data': {}}")->framework, FRAMEWORK_PYTORCH);
    assert_int_equal(load("{'data': {'T.a.0.forward': {'output': [{'type': 'int'}, {'type': 'mindspore.Tensor'},"
                          "{'type': 'torch.Tensor'}]}}}")
                         ->framework,
                     FRAMEWORK_MINDSPORE);
}

TEST(both_forms_of_stack_file_are_read)
{
    struct error err;
    const struct stacks *grouped = dump_stacks(&arena, "", write_json("s", "{'0': [['a', 'b'], ['f']], '1': 5}"), &err);
    const struct stacks *flat = dump_stacks(&arena, "", write_json("s", "{'a': ['f'], 'b': ['f'], 'c': ['g']}"), &err);

    assert_false(grouped->has_inner_calls);
    assert_str(stacks_find(grouped, STR("b"))->frames->source, "f");
    assert_true(flat->has_inner_calls);
    assert_ptr_equal(stacks_find(flat, STR("a")), stacks_find(flat, STR("b")));
    assert_int_equal(flat->stack_count, 2);
}

TEST(a_frame_splits_whatever_its_path_and_source_hold)
{
    struct frame frame = frame_parse(STR("File /a, line 1/b.py, line 20, in f, \n print(', line 3, in g')"));

    assert_str(frame.file, "/a, line 1/b.py");
    assert_str(frame.line, "20");
    assert_str(frame.function, "f");
    assert_str(frame.source, "print(', line 3, in g')");
    assert_str(frame_parse(STR("The stack could not be read")).file, "");
}

TEST(construct_mixes_plain_parents_and_micro_steps)
{
    struct error err;
    const struct dump dump = {.folder = scratch_path("")};

    write_json("construct.json", "{'a': null, 'megatron_micro_step_number': 3, 'b': ['a', 2]}");
    const struct tree *tree = tree_load(&arena, &dump, NULL, &err);
    assert_int_equal(tree->listed_count, 2);
    assert_int_equal(tree->page_count, 4);
    assert_str(tree_find(tree, STR("b"))->parent->label, "a");
    assert_int_equal(tree_find(tree, STR("b"))->page, 2);
    write_json("construct.json", "{'a': null,\n 'b': 7}");
    assert_null(tree_load(&arena, &dump, NULL, &err));
    assert_contains(err.text, "line 2, column 7: the parent of b should be a name");
}

TEST(ranks_sort_as_numbers_and_strays_are_ignored)
{
    static const char *const files[] = {"rank10/x", "rank2/x", "rank/x", "rank02/x", "proc7/x", "rank3", "notes/x"};
    struct run run;
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        scratch_write(arena_printf(&arena, "step4/%s", files[i]).data, STR(""));
    assert_true(run_open(&arena, scratch_path("step4"), NULL, &run, &err));
    assert_string_equal(run_parts_describe(&arena, run.parts), "rank, rank2, rank10");
    assert_int_equal(run.id.step, 4);
    assert_true(run_open(&arena, scratch_write("step4//rank10/dump.json", STR("")), NULL, &run, &err));
    assert_int_equal(run.id.rank, 10);
    assert_true(run_open(&arena, scratch_write("dump.json", STR("")), NULL, &run, &err));
    assert_int_equal(run.id.rank, UNIT_UNKNOWN);
}

TEST(a_lone_process_folder_of_either_dumper_is_rank_0)
{
    struct run run;
    struct error err;

    scratch_write("step5/pid4711/dump.json", STR(""));
    assert_true(run_open(&arena, scratch_path("step5"), NULL, &run, &err));
    assert_string_equal(run_parts_describe(&arena, run.parts), "pid4711");
    assert_int_equal(run.id.step, 5);
    assert_int_equal(run.parts.items[0].number, 0);

    scratch_write("step5/proc99/dump.json", STR(""));
    assert_true(run_open(&arena, scratch_path("step5"), NULL, &run, &err));
    assert_int_equal(run.extent, EXTENT_NONE);
    assert_contains(run.problem, "holds 2 proc<pid> or pid<N> folders");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_come_in_section_order_with_their_places),
        cmocka_unit_test(tensors_share_a_form_only_when_all_but_their_statistics_agree),
        cmocka_unit_test(an_xor_dump_holds_a_0d_float_as_its_number),
        cmocka_unit_test(a_repeated_op_takes_the_first_ones_place),
        cmocka_unit_test(an_old_dump_names_its_framework_by_its_first_tensor),
        cmocka_unit_test(both_forms_of_stack_file_are_read),
        cmocka_unit_test(a_frame_splits_whatever_its_path_and_source_hold),
        cmocka_unit_test(construct_mixes_plain_parents_and_micro_steps),
        cmocka_unit_test(ranks_sort_as_numbers_and_strays_are_ignored),
        cmocka_unit_test(a_lone_process_folder_of_either_dumper_is_rank_0),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    arena_free(&arena);
    return failed;
}
