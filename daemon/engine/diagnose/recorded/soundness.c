/* What one recording shows by itself: NaN, copies of a weight that come apart, and with --check, faulty kernels. */
#include "engine/diagnose/recorded/edges.h"

#include <stdlib.h>

#include "base/median.h"
#include "base/percent.h"
#include "engine/diagnose/recorded/wholes.h"

static void check_finite(struct recorded_step *step, struct recorded_rank *rank, const struct recorded_tensor *tensor,
                         uint32_t call)
{
    if (!tensor ||
        !(value_is_nonfinite(&tensor->value) || (value_finiteness(&tensor->value) && !value_is_mask(&tensor->value)) ||
          (value_finiteness(&tensor->value) && tensor->value.form->count == 1)))
        return;
    struct lead *lead = state_of(rank, tensor)->nonfinite;
    if (lead ? lead->is_refuted : call == NO_INDEX)
        return;
    step_add_cause(step, (struct recorded_cause){rank, lead ? lead->call : call, CAUSE_NONFINITE, lead,
                                                 .reason = lead ? NULL : "it holds NaN or infinity", .error = 1,
                                                 .excess = INFINITY, .has_effect = true});
    if (lead)
        lead->is_refuted = true; /* It has been told. */
}

/* NaN counts only where it reaches a result of the model, a loss or a parameter. */
static void find_nonfinite_ends(struct recorded_step *step, struct recorded_rank *rank)
{
    const struct recording *recording = rank->recording;

    for (size_t i = 0; i < recording->parameter_count; i++)
        check_finite(step, rank, recording->parameters[i].tensors[MOMENT_START], recording->parameters[i].call);
    if (step->causes.count)
        return;
    for (uint32_t i = 0; i < rank->dump->call_count; i++) {
        const struct call *call = &rank->dump->calls[i];
        bool is_end = recording->calls[i].is_parameter ||
                      (call_is_module(call) && recording->calls[i].parent == NO_INDEX &&
                       recording->calls[i].stage == STAGE_FORWARD) ||
                      (!rank->pass_count && i + 1 == rank->dump->call_count);

        for (const struct value *value = call->values; is_end && value < call->values + call->value_count; value++)
            if (recording->calls[i].is_parameter || value->place->section == SECTION_OUTPUT)
                check_finite(step, rank, value_tensor(value), i);
    }
    for (size_t i = 0; i < recording->loss_count; i++)
        check_finite(step, rank, &recording->tensors[recording->losses[i]],
                     recording->tensors[recording->losses[i]].call);
}

static bool are_equal(const struct whole_tensor *a, const struct whole_tensor *b)
{
    return a->first && b->first &&
           !(sketch_distance(a->sketch, b->sketch) > method.roundoff_rows * sketch_distance(a->sketch, NULL));
}

/* Ranks are meant to hold copies if they have the same gradient, or a matrix starts out equal on them. */
static void compare_copies(struct recorded_step *step, const struct model_parameter *parameter)
{
    struct whole_tensor first[MOMENT_COUNT], other[MOMENT_COUNT];

    for (size_t copy = 0; copy < parameter->parts->count; copy++) {
        for (enum parameter_moment moment = 0; moment < MOMENT_COUNT; moment++)
            (copy ? other : first)[moment] = parameter_whole(parameter, SIDE_TARGET, moment, copy);
        if (!copy || !other->first || !first->first || other->parts != first->parts)
            continue;
        bool start_alike = are_equal(first, other) && first->max > first->min;
        bool gradients_alike =
            are_equal(&first[MOMENT_GRADIENT], &other[MOMENT_GRADIENT]) && first[MOMENT_GRADIENT].norm > 0;
        bool part =
            other[MOMENT_END].first && first[MOMENT_END].first && !are_equal(&first[MOMENT_END], &other[MOMENT_END]);
        step->outcomes.replicated += start_alike || gradients_alike;
        if ((gradients_alike && !are_equal(first, other)) || ((start_alike || gradients_alike) && part)) {
            step_add_cause(
                step, (struct recorded_cause){
                          other->first->rank, other->first->parameter->call, CAUSE_REPLICA,
                          .reason = arena_printf(step->arena, "%s from that of rank %jd",
                                                 !are_equal(first, other) ? "the weight differs"
                                                 : gradients_alike        ? "the updated weight differs"
                                                                   : "the gradient, and so the updated weight, differs",
                                                 (intmax_t)first->first->rank->number)
                                        .data,
                          .module = parameter->module, .error = 1, .excess = INFINITY, .has_effect = true});
            return;
        }
    }
}

void soundness_judge(struct recorded_step *step)
{
    struct recorded_ranks ranks = step->sides[SIDE_TARGET];

    for (size_t i = 0; i < ranks.count; i++)
        find_nonfinite_ends(step, &ranks.items[i]);
    bool is_finite = !step->causes.count;
    for (size_t i = 0; is_finite && ranks.count > 1 && i < step->parameter_count; i++)
        compare_copies(step, &step->parameters[i]);
}

/* The checked results of one API in one dtype, on one rank. */
struct kernel_results {
    const struct recorded_tensor *first;
    VECTOR(float) biases; /* In roundoffs, of those results that are large enough to average. */
    float error, bias;    /* The largest. */
    uint32_t calls;
    bool is_blamed;
};

static float kernel_roundoff(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    const struct call *call = &rank->dump->calls[tensor->call];
    float roundoff = MAX(value_roundoff(&tensor->value), method.roundoff_least);

    /* A kernel of several steps rounds between them as its inputs are rounded. */
    for (size_t i = 0; call->callee->op->gain && !call_has(call, OP_ADDS | OP_MULTIPLIES) && i < tensor->source_count;
         i++)
        roundoff = MAX(roundoff, value_roundoff(&rank->recording->tensors[tensor->sources[i]].value));
    return call->callee->op->gain && !call_has(call, OP_ADDS | OP_MULTIPLIES)
               ? MAX(roundoff, rank->recording->product_roundoff)
               : roundoff;
}

static void blame_kernel(struct recorded_step *step, struct recorded_rank *rank, const struct recorded_tensor *tensor,
                         struct recorded_cause cause)
{
    cause.rank = rank;
    cause.call = tensor->call;
    cause.details = "That is against the same op in higher precision, on the same inputs (--check).\n";
    cause.has_effect = true;
    step_add_cause(step, cause);
}

static void judge_result(struct recorded_step *step, struct recorded_rank *rank, const struct recorded_tensor *tensor,
                         struct kernel_results *results)
{
    struct gain gain = tensor_gain(rank, tensor);
    float roundoff = kernel_roundoff(rank, tensor), error = tensor->kernel_error, bias = tensor->kernel_bias;
    float sums = gain.sums_coarsely || roundoff <= method.roundoff_least ? (float)sqrt(gain.terms) / 4 : 1;
    float noise = roundoff * (float)gain.factor * MAX(sums, 1);
    bool averages = tensor->value.form->count >= method.bias_elements && !(gain.sums_coarsely && gain.terms > 1);

    if (tensor->value.form->dtype == DTYPE_FLOAT16)
        noise = fmaxf(noise, (float)(0x1p-24 / value_rms(&tensor->value)));
    results->calls++;
    results->error = fmaxf(results->error, error);
    results->bias = fabsf(bias) > fabsf(results->bias) ? bias : results->bias;
    if (averages && isfinite(bias))
        VECTOR_PUSH(results->biases, bias / roundoff);
    bool is_off = !(error <= method.margin_kernel * noise),
         leans = averages && fabsf(bias) > method.margin_kernel_bias * noise;
    if (!is_off && !leans)
        return;
    results->is_blamed = true;
    const char *reason =
        leans ? arena_printf(step->arena, "the kernel's result is too %s by %s, which is %.1f roundoffs",
                             bias > 0 ? "large" : "small", PERCENT_TEXT(fabsf(bias)), fabsf(bias) / roundoff)
                    .data
        : isfinite(error) ? arena_printf(step->arena, "the kernel's result is off by %s, which is %.0f roundoffs",
                                         PERCENT_TEXT(error), error / roundoff)
                                .data
                          : "the kernel gives NaN or infinity where the exact result is finite";
    blame_kernel(step, rank, tensor,
                 (struct recorded_cause){.cause = CAUSE_OUTPUT,
                                         .reason = reason,
                                         .error = isfinite(error) ? error : 1,
                                         .noise = noise,
                                         .excess = INFINITY});
}

/* Rounding toward zero costs less than one roundoff, but at every call. */
static void judge_bias(struct recorded_step *step, struct recorded_rank *rank, struct kernel_results *results)
{
    size_t count = results->biases.count, leaning = 0;
    float median = count ? median_of(results->biases.items, count) : 0,
          roundoff = kernel_roundoff(rank, results->first);

    for (size_t i = 0; i < count; i++)
        leaning += results->biases.items[i] * median > 0;
    if (results->is_blamed || count < method.kernel_bias_calls || fabsf(median) < method.kernel_bias_least ||
        10 * leaning < 9 * count)
        return;
    const char *reason =
        arena_printf(step->arena, "the kernel's results are too %s by %.2f roundoffs%s", median > 0 ? "large" : "small",
                     fabsf(median), median < 0 && median > -1 ? ", as if it rounded toward zero" : "")
            .data;
    blame_kernel(step, rank, results->first,
                 (struct recorded_cause){.cause = CAUSE_BIAS,
                                         .reason = reason,
                                         .error = fabsf(median) * roundoff,
                                         .noise = roundoff / 16,
                                         .excess = INFINITY,
                                         .count = (uint32_t)count});
}

/* The mean that a normalisation keeps for its backward pass is what cancellation left. */
static bool is_judged(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    if (!tensor->is_checked || tensor->call == NO_INDEX ||
        value_is_nonfinite(&tensor->value) != !isfinite(tensor->kernel_error))
        return false;
    return !call_has(&rank->dump->calls[tensor->call], OP_NORMALISES) || tensor == rank->recording->tensors ||
           tensor[-1].call != tensor->call;
}

void kernels_judge(struct recorded_step *step)
{
    for (struct recorded_rank *rank = step->sides->items; rank < step->sides->items + step->sides->count; rank++) {
        const struct recording *recording = rank->recording;
        struct map by_kernel;

        map_init(&by_kernel, step->arena, 0);
        for (const struct recorded_tensor *tensor = recording->tensors;
             tensor < recording->tensors + recording->tensor_count; tensor++) {
            if (!is_judged(rank, tensor))
                continue;
            const uint32_t key[] = {rank->dump->calls[tensor->call].callee->index, tensor->value.form->dtype};
            struct map_entry *entry = map_put_copy(&by_kernel, STR_BYTES(key), NULL);
            if (!entry->pointer)
                entry->pointer =
                    arena_copy(step->arena, &(struct kernel_results){.first = tensor}, sizeof(struct kernel_results));
            judge_result(step, rank, tensor, entry->pointer);
        }
        for (size_t i = 0; i < by_kernel.count; i++) {
            struct kernel_results *results = by_kernel.entries[i].pointer;

            judge_bias(step, rank, results);
            VECTOR_PUSH(rank->record->kernels,
                        (struct kernel_error){record_text(rank->dump->calls[results->first->call].callee->label),
                                              results->first->value.form->dtype, results->calls, results->error,
                                              results->bias});
            free(results->biases.items);
        }
    }
}
