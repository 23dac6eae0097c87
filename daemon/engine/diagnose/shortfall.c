#include "engine/diagnose/shortfall.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/percent.h"
#include "engine/diagnose/coverage.h"

static char *check_finite(const struct judgement *judgement)
{
    const struct ends *ends = &judgement->ends;

    if (ends->nonfinite_in_both)
        return xasprintf(
            "Both runs have NaN or infinity in their loss, gradients or weights, as in %.*s, which hides any "
            "difference. Diagnose each run without -gp to see where it begins, or dump a step before that.",
            STR_ARG(ends->nonfinite_in_both->label));
    if (ends->nonfinite_uncompared && !judgement->candidate_count)
        return xasprintf("%.*s holds NaN or infinity, and no recorded call made it. Look at that call's arguments, or "
                         "dump more of the step.",
                         STR_ARG(ends->nonfinite_uncompared->label));
    return NULL;
}

/* Ends a text with the ways to less noise that these dumps have not taken. */
static char *with_advice(struct buffer *text, const struct judgement *judgement)
{
    bool has_healthy_run =
        judgement->census.healthy_error > judgement->trace->quantised_noise || judgement->census.healthy_error == 0;

    if (judgement->options.follows_a_step && judgement->drift.typical > method.roundoff_after_updates)
        buffer_printf(text,
                      " The weights have come %s apart in the updates before this step, so check the optimizer, "
                      "or dump its calls.",
                      PERCENT_TEXT(judgement->drift.typical));
    if (has_healthy_run || judgement->candidate_count)
        buffer_printf(text, " Check what %s excuses.", has_healthy_run ? "--noise" : "--accept");
    const char *const ways[] = {judgement->flow.has_apis ? NULL : "at level mix",
                                judgement->ends.is_coarse ? "in float32" : NULL,
                                judgement->census.exact_values ? NULL : "with the task tensor"};
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LEN(ways); i++)
        if (ways[i])
            buffer_printf(text, "%s %s", count++ ? ", or" : " To see more, dump both runs", ways[i]);
    buffer_add(text, count ? STR(".") : STR(""));
    return buffer_release(text);
}

/* What is lost in the noise of a call would still show in them. Data-parallel ranks have only terms of the weights'
 * own. */
static bool gradients_vouch(const struct judgement *judgement)
{
    const struct ends *ends = &judgement->ends;

    if (ends->worst_gradient)
        return ends->worst_gradient->error <= ends->limit;
    return judgement->trace->batch.is_folded && ends->gradient_error >= 0 && ends->gradient_error <= ends->limit / 4;
}

static void check_ends(char *shortfalls[SHORTFALL_COUNT], const struct judgement *judgement)
{
    const struct ends *ends = &judgement->ends;
    bool of_result = ends->result_error > ends->limit;
    struct buffer text = {0};

    if (of_result || ends->gradient_error > ends->limit) {
        buffer_printf(&text, "The %s is off by %s, where a match in these dtypes allows %s.",
                      of_result ? "forward pass" : "median gradient",
                      PERCENT_TEXT(of_result ? ends->result_error : ends->gradient_error), PERCENT_TEXT(ends->limit));
        shortfalls[SHORTFALL_FAR_APART] = with_advice(&text, judgement);
    } else if (judgement->trace->batch.is_padded && ends->gradient_error < 0 &&
               (!ends->result_is_loss || ends->is_coarse)) {
        shortfalls[SHORTFALL_NOISE] = xstrdup(
            "One run has more rows than the other, so only gradients or a loss in float32 could show that they agree. "
            "Dump the backward pass too, or give both runs the same batch.");
    } else if (judgement->trace->batch.is_padded && ends->result_is_loss && !judgement->drift.is_updated &&
               ends->result_error > MAX(judgement->census.shared_roundoff, method.padded_loss_most)) {
        shortfalls[SHORTFALL_FAR_APART] = xasprintf(
            "The loss is off by %s, and since the runs pad their batches differently, no call of the forward pass "
            "can show why. Check that both read the same samples, or pad them alike.",
            PERCENT_TEXT(ends->result_error));
    } else if (judgement->trace->batch.is_padded && ends->worst_gradient && ends->worst_gradient->error > ends->limit) {
        shortfalls[SHORTFALL_FAR_APART] =
            xasprintf("The gradient of one matrix is off by %s, where a match in these dtypes allows %s, and since the "
                      "runs pad their "
                      "batches differently, no call of the forward pass can show why. Pad them alike%s.",
                      PERCENT_TEXT(ends->worst_gradient->error), PERCENT_TEXT(ends->limit),
                      ends->is_coarse ? ", or dump both in float32" : "");
    } else if (judgement->trace->batch.far_module) {
        const struct value_pair *result = judgement->trace->batch.far_result;

        shortfalls[SHORTFALL_FAR_APART] = xasprintf("The result of %.*s reaches %.3g against %.3g. The runs pad their "
                                                    "batches differently, and statistics do not "
                                                    "tell whether that lies in the padding. Pad them alike.",
                                                    STR_ARG(judgement->trace->batch.far_module->label),
                                                    value_top(result->target), value_top(result->golden));
    } else if (judgement->trace->batch.is_ragged && ends->gradient_error < 0 && ends->is_coarse) {
        shortfalls[SHORTFALL_NOISE] = xstrdup(
            "The decoding steps are a small part of what was compared, and in 16 bits an error in them is lost in the "
            "rest. Dump both runs in float32.");
    } else if (judgement->sensitivity >= 1 && !judgement->compares_bits && !gradients_vouch(judgement)) {
        buffer_add(&text, STR("At more than one call in ten, the noise is so high that only an error of 100% would "
                              "have been seen."));
        shortfalls[SHORTFALL_NOISE] = with_advice(&text, judgement);
    }
}

static size_t count_apis(const struct dump *dump)
{
    size_t count = 0;

    for (size_t i = 0; i < dump->call_count; i++)
        count += !call_is_module(&dump->calls[i]);
    return count;
}

/* Without modules in both runs nothing is folded or merged, so a run that does in parts what the other does at once
 * seems to read other data. */
static char *check_parts(const struct judgement *judgement)
{
    const struct trace *trace = judgement->trace;
    const struct candidate *first = judgement->candidates;

    if (!trace->golden || !judgement->candidate_count || trace->values[first->value].gap != GAP_COUNT)
        return NULL;
    const struct value_pair *value = &trace->values[first->value];
    double ours = (double)value->target->form->count, theirs = (double)value->golden->form->count;
    bool is_smaller = ours < theirs, is_part = fmod(MAX(ours, theirs), MIN(ours, theirs)) == 0;
    const size_t apis[] = {count_apis(trace->target), count_apis(trace->golden)};
    enum side smaller = is_smaller ? SIDE_TARGET : SIDE_GOLDEN;
    size_t ranks = is_smaller ? judgement->options.rank_count : judgement->options.golden_rank_count;

    if (!is_part || value->is_output ||
        (apis[SIDE_TARGET] < trace->target->call_count && apis[SIDE_GOLDEN] < trace->golden->call_count) ||
        !(2 * apis[smaller] > 3 * apis[!smaller] || ranks > 1) || first->start > trace->call_count / 4)
        return NULL;
    return xasprintf("%.*s takes the shape %.*s against %.*s, so the runs seem to be split in different ways. Dump "
                     "both at level mix, "
                     "whose modules show how.",
                     STR_ARG(trace->calls[first->call].target->label), STR_ARG(value->target->form->shape_label),
                     STR_ARG(value->golden->form->shape_label));
}

static char *check_batch(const struct batch_facts *batch)
{
    if (!batch->parts_seen)
        return NULL;
    return xasprintf(
        "The %s's dumps hold %u parts of the batch, and it would take %u to make the other run's. Either "
        "a rank or a micro-batch was not dumped, or its batch is smaller. Dump all ranks, for the whole step.",
        batch->smaller_side == SIDE_TARGET ? "target" : "golden run", batch->parts_seen, batch->parts_wanted);
}

/* The first stages of a pipeline return something else than the whole model does. */
static char *check_stages(const struct judgement *judgement)
{
    uint32_t end;
    char *lack = judgement->candidate_count ? coverage_of_stages(judgement->trace, &end) : NULL;

    if (!lack || judgement->candidates->start > end)
        return lack;
    free(lack);
    return NULL;
}

void shortfalls_find(char *shortfalls[SHORTFALL_COUNT], const struct judgement *judgement)
{
    shortfalls[SHORTFALL_PART] = check_batch(&judgement->trace->batch);
    if (!shortfalls_void_suspects(shortfalls))
        shortfalls[SHORTFALL_MISFIT] = coverage_misfit(judgement->trace, judgement->census.compared_calls);
    if (!shortfalls_void_suspects(shortfalls))
        shortfalls[SHORTFALL_PART] = check_parts(judgement);
    if (!shortfalls_void_suspects(shortfalls))
        shortfalls[SHORTFALL_PART] = check_stages(judgement);
    if (shortfalls_void_suspects(shortfalls))
        return;
    shortfalls[SHORTFALL_VALUES] = coverage_of_values(judgement);
    if (!shortfalls[SHORTFALL_VALUES])
        shortfalls[SHORTFALL_CALLS] = coverage_of_calls(judgement->trace, judgement->census.compared_calls);
    if (judgement->drift.starts_apart && judgement->drift.is_updated)
        shortfalls[SHORTFALL_START] =
            xstrdup("The weights differ already in the first dumped step. Earlier updates would do that, and so would "
                    "another checkpoint. Dump both runs from the step in which they load the same weights.");
    shortfalls[SHORTFALL_NONFINITE] = check_finite(judgement);
    check_ends(shortfalls, judgement);
}

char *shortfall_of_paths(const char *target, const char *golden, const char *healthy)
{
    if (golden && path_is_same(target, golden))
        return xasprintf("%s and %s are one and the same. Give the dumps of two runs, or leave out -gp to check one.",
                         target, golden);
    if (healthy && path_is_same(target, healthy))
        return xasprintf("%s, of --noise, is the target itself, so every difference passes for noise. Give a second "
                         "healthy run.",
                         healthy);
    return NULL;
}
