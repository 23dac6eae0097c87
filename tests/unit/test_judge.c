/* The judge's rules, on pairs of small dumps that go through the real reader and the real pairing. */
#include "engine/diagnose/align.h"
#include "engine/diagnose/judge.h"
#include "engine/diagnose/shortfall.h"
#include "engine/formats/format.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

#include <stdlib.h>

/* The least error of scale that is reported, where nothing but one rounding of the result makes noise. */
#define FLOAT32_THRESHOLD (6 * 0x1p-21)
#define BFLOAT16_THRESHOLD (6 * 0x1p-9)

/* A tensor in both runs. The golden run's `size` is its identity, so two tensors with one size are one tensor. */
struct sample {
    double size;       /* Its root mean square. */
    double error;      /* The target's is larger by this share. */
    const char *dtype; /* The target's, if it is not that of the whole run. */
    bool is_scalar;
};

static struct arena arena;
static struct buffer texts[2];
static const char *run_dtypes[2];

static void begin(const char *target_dtype, const char *golden_dtype)
{
    arena_reset(&arena);
    run_dtypes[SIDE_TARGET] = target_dtype;
    run_dtypes[SIDE_GOLDEN] = golden_dtype;
    texts[SIDE_TARGET].len = texts[SIDE_GOLDEN].len = 0;
}

static const char *number_json(double number)
{
    return isnan(number) ? "NaN" : arena_printf(&arena, "%.17e", number).data;
}

static const char *tensor_json(struct sample sample, enum side side)
{
    double size = sample.size * (side == SIDE_TARGET ? 1 + sample.error : 1);

    return arena_printf(&arena,
                        "{'type': 'torch.Tensor', 'dtype': 'torch.%s', 'shape': %s, 'Max': %s, 'Min': %s, 'Mean': %s, "
                        "'Norm': %s, 'requires_grad': true}",
                        side == SIDE_TARGET && sample.dtype ? sample.dtype : run_dtypes[side],
                        sample.is_scalar ? "[]" : "[64, 64]", number_json(sample.is_scalar ? size : 3.14159 * size),
                        number_json(sample.is_scalar ? size : -2.71828 * size),
                        number_json(sample.is_scalar ? size : 0), number_json(sample.is_scalar ? size : 64 * size))
        .data;
}

/* A `weight` of size 0 is left out. */
static void add_to(enum side side, const char *label, struct sample input, struct sample weight, struct sample output)
{
    struct buffer *text = &texts[side];

    buffer_printf(text, "%s'%s': {'%s': [%s], ", text->len ? ", " : "", label,
                  strstr(label, "backward") ? "input" : "input_args", tensor_json(input, side));
    if (weight.size != 0)
        buffer_printf(text, "'parameters': {'weight': %s}, ", tensor_json(weight, side));
    buffer_printf(text, "'output': [%s]}", tensor_json(output, side));
}

static void add_layer(const char *label, struct sample input, struct sample weight, struct sample output)
{
    add_to(SIDE_TARGET, label, input, weight, output);
    add_to(SIDE_GOLDEN, label, input, weight, output);
}

static void add_call(const char *label, struct sample input, struct sample output)
{
    add_layer(label, input, (struct sample){0}, output);
}

static const char *numbered(const char *api, int number)
{
    return arena_printf(&arena, "%s.%d.forward", api, number).data;
}

static struct sample off(double size, double error)
{
    return (struct sample){.size = size, .error = error};
}

static struct sample scalar(double size, double error)
{
    return (struct sample){.size = size, .error = error, .is_scalar = true};
}

/* Calls that pass errors on as they are. The i-th makes a tensor with errors[i] from the one before. */
static void add_chain(const double *errors, int count)
{
    for (int i = 0; i < count; i++)
        add_call(numbered("Torch.neg", i), off(1 + 0.01 * i, i ? errors[i - 1] : 0),
                 off(1 + 0.01 * (i + 1), errors[i]));
}

static struct pair_side load(enum side side)
{
    char *json = (char *)arena_printf(&arena, "{'task': 'statistics', 'level': 'mix', 'data': {%.*s}}",
                                      STR_ARG(buffer_str(&texts[side])))
                     .data;
    struct pair_side loaded;
    struct error err;

    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    const char *path = scratch_write(side == SIDE_TARGET ? "target/dump.json" : "golden/dump.json", str_from(json));
    REQUIRE((loaded.dump = dump_load(&arena, path, NULL, &err)) && pair_side_load(&loaded, &arena, NULL, NULL, &err));
    return loaded;
}

static struct judgement judge_step(bool follows_a_step)
{
    struct trace trace = trace_align(&arena, load(SIDE_TARGET), load(SIDE_GOLDEN), NULL, NULL);

    return trace_judge(&arena, arena_copy(&arena, &trace, sizeof trace),
                       &(struct judge_options){.follows_a_step = follows_a_step});
}

static struct judgement judge(void)
{
    return judge_step(false);
}

static void assert_only_cause(struct judgement judgement, enum cause cause, const char *label)
{
    assert_int_equal(judgement.candidate_count, 1);
    assert_string_equal(cause_name(judgement.candidates->cause), cause_name(cause));
    assert_str(judgement.trace->calls[judgement.candidates->call].target->label, label);
}

/* The first reason against a match, or SHORTFALL_COUNT. */
static enum shortfall first_shortfall(struct judgement judgement)
{
    char *shortfalls[SHORTFALL_COUNT] = {0};
    enum shortfall first = SHORTFALL_COUNT;

    assert_int_equal(judgement.candidate_count, 0);
    shortfalls_find(shortfalls, &judgement);
    for (enum shortfall kind = SHORTFALL_COUNT; kind--; free(shortfalls[kind]))
        first = shortfalls[kind] ? kind : first;
    return first;
}

TEST(the_threshold_follows_the_coarser_dtype)
{
    static const struct {
        const char *target, *golden;
        double threshold;
    } cases[] = {
        {"float32", "float32", FLOAT32_THRESHOLD},   {"float64", "float64", FLOAT32_THRESHOLD},
        {"float16", "float32", 6 * 0x1p-12},         {"bfloat16", "float32", BFLOAT16_THRESHOLD},
        {"float32", "bfloat16", BFLOAT16_THRESHOLD},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        begin(cases[i].target, cases[i].golden);
        add_chain((double[]){0.95 * cases[i].threshold}, 1);
        struct judgement passed = judge();
        assert_int_equal(passed.candidate_count, 0);
        assert_true(passed.sensitivity >= cases[i].threshold && passed.sensitivity < 1.1 * cases[i].threshold);

        begin(cases[i].target, cases[i].golden);
        add_chain((double[]){1.05 * cases[i].threshold}, 1);
        assert_only_cause(judge(), CAUSE_OUTPUT, "Torch.neg.0.forward");
    }
}

TEST(calls_that_pass_an_error_on_only_inherit_it)
{
    begin("float32", "float32");
    add_chain((double[]){0, 0.1, 0.1, 0.3}, 4);
    struct judgement judgement = judge();

    assert_only_cause(judgement, CAUSE_OUTPUT, "Torch.neg.1.forward");
    assert_int_equal(judgement.outcomes[0].status, CALL_CLEAN);
    assert_int_equal(judgement.outcomes[1].status, CALL_CAUSE);
    assert_int_equal(judgement.outcomes[2].status, CALL_INHERITS);
    assert_int_equal(judgement.outcomes[3].status, CALL_INHERITS);
}

TEST(a_second_fault_must_stand_out_from_the_first)
{
    begin("float32", "float32");
    add_chain((double[]){0.001, 0.001, 0.01}, 3);
    struct judgement judgement = judge();

    assert_int_equal(judgement.candidate_count, 2);
    assert_false(judgement.candidates[0].follows);
    assert_true(judgement.candidates[1].follows);
    assert_int_equal(judgement.candidates[1].call, 2);
}

TEST(three_noisy_outputs_raise_the_background_and_two_do_not)
{
    for (int noisy = 2; noisy <= 3; noisy++) {
        begin("bfloat16", "float32");
        add_call("Torch.abs.0.forward", off(1, 0), off(2, 0));
        for (int i = 0; i < noisy; i++)
            add_call(numbered("Torch.neg", i), off(2, 0), off(3 + i, 0.5 * BFLOAT16_THRESHOLD));
        add_call("Torch.abs.1.forward", off(2, 0), off(7, 2 * BFLOAT16_THRESHOLD));
        assert_int_equal(judge().candidate_count, noisy == 2);
    }
}

TEST(an_input_that_no_call_made_is_the_fault_of_the_code_before_it)
{
    begin("float32", "float32");
    add_chain((double[]){0}, 1);
    add_call("Torch.abs.0.forward", off(5, 0.1), off(6, 0.1));
    assert_only_cause(judge(), CAUSE_INPUT, "Torch.abs.0.forward");
}

TEST(the_blame_moves_upstream_to_a_near_miss)
{
    begin("bfloat16", "float32");
    add_chain((double[]){0.7 * BFLOAT16_THRESHOLD, 0.1}, 2);
    assert_only_cause(judge(), CAUSE_OUTPUT, "Torch.neg.0.forward");

    begin("bfloat16", "float32");
    add_chain((double[]){0.5 * BFLOAT16_THRESHOLD, 0.1}, 2);
    assert_only_cause(judge(), CAUSE_OUTPUT, "Torch.neg.1.forward");
}

TEST(a_near_miss_answers_only_for_the_next_sixteen_calls)
{
    for (int distance = 16; distance <= 17; distance++) {
        double errors[18];

        for (int i = 0; i <= distance; i++)
            errors[i] = i < distance ? 0.7 * BFLOAT16_THRESHOLD : 0.1;
        begin("bfloat16", "float32");
        add_chain(errors, distance + 1);
        assert_only_cause(judge(), CAUSE_OUTPUT, numbered("Torch.neg", distance == 16 ? 0 : distance));
    }
}

TEST(only_a_close_miss_takes_the_blame_without_dataflow)
{
    for (int is_close = 0; is_close < 2; is_close++) {
        begin("bfloat16", "float32");
        add_call("Torch.neg.0.forward", off(1, 0), off(2, (is_close ? 0.9 : 0.8) * BFLOAT16_THRESHOLD));
        add_call("Torch.neg.1.forward", off(1, 0), off(3, 0.1));
        assert_only_cause(judge(), CAUSE_OUTPUT, numbered("Torch.neg", !is_close));
    }
}

/* The target sends a tensor through one more call, which scales it by 1 + `change`. */
static struct judgement judge_extra_call(double change)
{
    begin("bfloat16", "float32");
    add_call("Torch.neg.0.forward", off(1, 0), off(2, 0));
    add_to(SIDE_TARGET, "Torch.abs.0.forward", off(2, 0), (struct sample){0}, off(2, change));
    add_call("Torch.neg.1.forward", off(2, change), off(3, change));
    return judge();
}

TEST(a_call_that_only_the_target_makes_is_blamed_if_it_changes_a_value)
{
    assert_only_cause(judge_extra_call(0.2), CAUSE_EXTRA_CALL, "Torch.abs.0.forward");
    assert_only_cause(judge_extra_call(3.2 * 0x1p-8), CAUSE_EXTRA_CALL, "Torch.abs.0.forward");
    assert_int_equal(judge_extra_call(0x1p-8).candidate_count, 0);
    assert_int_equal(judge_extra_call(0).outcomes[1].status, CALL_UNMATCHED);
}

TEST(calls_that_all_lean_one_way_are_a_bias)
{
    static const struct {
        int calls;
        bool alternates, is_bias;
    } cases[] = {{24, false, true}, {24, true, false}, {5, false, false}};

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        begin("bfloat16", "float32");
        for (int k = 0; k < cases[i].calls; k++)
            add_call(numbered("Functional.softmax", k), off(0.1, 0),
                     off(1 + 0.01 * k, cases[i].alternates && k % 2 ? -0.004 : 0.004));
        if (cases[i].is_bias)
            assert_only_cause(judge(), CAUSE_BIAS, "Functional.softmax.0.forward");
        else
            assert_int_equal(judge().candidate_count, 0);
    }
}

TEST(a_coarse_dtype_in_few_calls_is_a_cast_and_in_many_is_mixed_precision)
{
    for (int coarse = 1; coarse <= 6; coarse += 5) {
        begin("float32", "float32");
        for (int i = 0; i < 10; i++)
            add_call(numbered("Torch.neg", i), off(1, 0),
                     (struct sample){2 + i, .dtype = i >= 3 && i < 3 + coarse ? "bfloat16" : NULL});
        if (coarse == 1)
            assert_only_cause(judge(), CAUSE_PRECISION, "Torch.neg.3.forward");
        else
            assert_int_equal(judge().candidate_count, 0);
    }
}

TEST(nan_in_one_run_is_a_cause_and_in_both_is_no_match)
{
    begin("float32", "float32");
    add_chain((double[]){0, NAN, NAN}, 3);
    assert_only_cause(judge(), CAUSE_NONFINITE, "Torch.neg.1.forward");

    begin("float32", "float32");
    add_call("Functional.cross_entropy.0.forward", off(1, 0), scalar(NAN, 0));
    assert_int_equal(first_shortfall(judge()), SHORTFALL_NONFINITE);
}

TEST(an_error_that_grows_slowly_is_held_against_the_limit_at_the_end)
{
    static const struct {
        const char *dtype;
        double limit;
    } cases[] = {{"float32", 0.01}, {"bfloat16", 0.05}};

    for (size_t i = 0; i < 2 * ARRAY_LEN(cases); i++) {
        double errors[20], last = cases[i / 2].limit * (i % 2 ? 1.1 : 0.9);

        for (int k = 0; k < 20; k++)
            errors[k] = ldexp(last, k - 19);
        begin(cases[i / 2].dtype, "float32");
        add_chain(errors, 20);
        assert_int_equal(first_shortfall(judge()), i % 2 ? SHORTFALL_FAR_APART : SHORTFALL_COUNT);
    }
}

TEST(the_result_is_the_loss_and_no_metric_after_it)
{
    begin("bfloat16", "float32");
    add_call("Functional.cross_entropy.0.forward", off(1, 0), scalar(2, 0.001));
    add_call("Torch.neg.0.forward", off(1, 0), off(3, 0.005));
    assert_float_equal(judge().ends.result_error, 0.001, 1e-5);
}

/* Eight layers, of which the first `moved` have a weight that is off by `error`. */
static struct judgement judge_weights(const char *dtype, int moved, double error, bool follows_a_step)
{
    begin(dtype, "float32");
    for (int i = 0; i < 8; i++)
        add_layer(arena_printf(&arena, "Module.fc%d.Linear.forward.0", i).data, off(1 + i, 0),
                  off(0.1 + 0.001 * i, i < moved ? error : 0), off(2 + i, 0));
    add_call("Module.fc7.Linear.backward.0", off(20, 0), off(21, 0));
    return judge_step(follows_a_step);
}

TEST(before_an_update_a_weight_may_differ_only_by_a_conversion)
{
    assert_int_equal(first_shortfall(judge_weights("bfloat16", 8, 0.9 * 0x1p-8, false)), SHORTFALL_COUNT);
    assert_only_cause(judge_weights("bfloat16", 1, 4 * 0x1p-8, false), CAUSE_PARAMETER, "Module.fc0.Linear.forward.0");
    assert_only_cause(judge_weights("float32", 1, 0.001, false), CAUSE_PARAMETER, "Module.fc0.Linear.forward.0");
}

TEST(after_an_update_a_weight_may_drift)
{
    assert_int_equal(first_shortfall(judge_weights("float32", 1, 0.05, true)), SHORTFALL_COUNT);
    assert_only_cause(judge_weights("float32", 1, 0.2, true), CAUSE_PARAMETER, "Module.fc0.Linear.forward.0");
}

TEST(weights_that_have_all_moved_in_the_first_step_are_no_fault_and_no_match)
{
    assert_int_equal(first_shortfall(judge_weights("float32", 8, 0.001, false)), SHORTFALL_START);
    /* No update goes that far. */
    assert_int_equal(judge_weights("float32", 8, 0.3, false).candidate_count, 8);
}

/* The target's backward pass starts from `scale`, and its gradient is off by `error` beyond that. */
static struct judgement judge_scaled(const char *dtype, double scale, double error)
{
    begin(dtype, "float32");
    add_call("Functional.cross_entropy.0.forward", off(1.5, 0), scalar(2.25, 0));
    add_call("Functional.cross_entropy.0.backward", scalar(1, scale - 1), off(0.5, scale * (1 + error) - 1));
    return judge();
}

TEST(a_loss_scale_is_divided_out_of_the_gradients)
{
    struct judgement judgement = judge_scaled("float16", 1024, 0);

    assert_true(judgement.trace->loss_scale == 1024);
    assert_int_equal(first_shortfall(judgement), SHORTFALL_COUNT);
    assert_only_cause(judge_scaled("float16", 1024, 0.3), CAUSE_OUTPUT, "Functional.cross_entropy.0.backward");
}

TEST(a_factor_is_no_loss_scale_unless_it_is_a_large_power_of_two_beside_float16)
{
    assert_only_cause(judge_scaled("float16", 4, 0), CAUSE_INPUT, "Functional.cross_entropy.0.backward");
    assert_only_cause(judge_scaled("float16", 1000, 0), CAUSE_INPUT, "Functional.cross_entropy.0.backward");
    assert_only_cause(judge_scaled("float32", 1024, 0), CAUSE_INPUT, "Functional.cross_entropy.0.backward");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_threshold_follows_the_coarser_dtype),
        cmocka_unit_test(calls_that_pass_an_error_on_only_inherit_it),
        cmocka_unit_test(a_second_fault_must_stand_out_from_the_first),
        cmocka_unit_test(three_noisy_outputs_raise_the_background_and_two_do_not),
        cmocka_unit_test(an_input_that_no_call_made_is_the_fault_of_the_code_before_it),
        cmocka_unit_test(the_blame_moves_upstream_to_a_near_miss),
        cmocka_unit_test(a_near_miss_answers_only_for_the_next_sixteen_calls),
        cmocka_unit_test(only_a_close_miss_takes_the_blame_without_dataflow),
        cmocka_unit_test(a_call_that_only_the_target_makes_is_blamed_if_it_changes_a_value),
        cmocka_unit_test(calls_that_all_lean_one_way_are_a_bias),
        cmocka_unit_test(a_coarse_dtype_in_few_calls_is_a_cast_and_in_many_is_mixed_precision),
        cmocka_unit_test(nan_in_one_run_is_a_cause_and_in_both_is_no_match),
        cmocka_unit_test(an_error_that_grows_slowly_is_held_against_the_limit_at_the_end),
        cmocka_unit_test(the_result_is_the_loss_and_no_metric_after_it),
        cmocka_unit_test(before_an_update_a_weight_may_differ_only_by_a_conversion),
        cmocka_unit_test(after_an_update_a_weight_may_drift),
        cmocka_unit_test(weights_that_have_all_moved_in_the_first_step_are_no_fault_and_no_match),
        cmocka_unit_test(a_loss_scale_is_divided_out_of_the_gradients),
        cmocka_unit_test(a_factor_is_no_loss_scale_unless_it_is_a_large_power_of_two_beside_float16),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);

    buffer_free(&texts[SIDE_TARGET]);
    buffer_free(&texts[SIDE_GOLDEN]);
    arena_free(&arena);
    return failures;
}
