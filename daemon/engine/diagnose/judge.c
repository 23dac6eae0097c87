#include "engine/diagnose/judge.h"

#include <stdlib.h>

#include "base/macros.h"
#include "engine/diagnose/alone.h"
#include "engine/diagnose/arguments.h"
#include "engine/diagnose/walk.h"

/* A spoiled value shows as inherited at this many times the noise before the cause. */
#define INHERITED_MARGIN 3

const struct call_pair *call_module(const struct trace *trace, const struct call_pair *call)
{
    if (!call_is_module(call->target) && call->forward != NO_INDEX)
        call = &trace->calls[call->forward];
    if (call_is_module(call->target))
        return call;
    return call->parent != NO_INDEX && call_is_module(trace->calls[call->parent].target) ? &trace->calls[call->parent]
                                                                                         : NULL;
}

/* Whether the call's best candidate is one that its kind of call can answer for. */
static bool stands(const struct walk *walk, const struct call_check *check)
{
    const struct candidate *candidate = &check->candidate;
    const struct call_pair *call = check->call;

    if (call->target->phase == PHASE_BACKWARD && call->forward != NO_INDEX && !call_is_module(call->target) &&
        (walk->judgement->outcomes[call->forward].status == CALL_UNMATCHED ||
         (call->is_rewritten && !value_is_output(&walk->trace->values[candidate->value]))))
        return false;
    /* A module is listed after its calls. What none of them took, and left no trace in its result, was not used. */
    if (walk->flow->has_apis && call_is_module(call->target) && call->target->phase == PHASE_FORWARD &&
        candidate->call == check->index && candidate->cause != CAUSE_PARAMETER &&
        !value_is_output(&walk->trace->values[candidate->value]))
        return check->outcome.error > INHERITED_MARGIN * walk->baseline;
    return true;
}

/* Passes the outcome on to the call's tensors, and those to the background noise. */
static void settle_values(struct walk *walk, struct call_check *check, bool spoils)
{
    const struct call_pair *call = check->call;
    size_t ordinal = 0;

    for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++) {
        const struct value_pair *value = &walk->trace->values[i];
        struct estimate *estimate = &walk->estimates[i];

        if (value->content == CONTENT_OTHER)
            continue;
        estimate->is_spoiled |= spoils && (value_is_output(value) || i == check->candidate.value);
        const struct candidate *near_miss =
            estimate->near_miss ? &walk->near_misses.items[estimate->near_miss - 1] : NULL;
        if (near_miss && (check->index - near_miss->call > NEAR_MISS_REACH || estimate->error < near_miss->error / 2))
            estimate->near_miss = 0;
        estimate_merge(&check->outputs, estimate, 1);
        if (!value_is_output(value) || value->content != CONTENT_FLOATS)
            continue;
        if (is_parameter_gradient(walk, call, i, ordinal++)) {
            remember_gradient(walk, i);
        } else if (!walk_is_repeat(walk, i) && !op_has(check->op, OP_RETURNS_GARBAGE)) {
            background_add_recent(&walk->background, estimate, value_rms(value_reference(value)));
            if (value->gap == GAP_MEASURED && value->target->form->count > 1)
                background_add(&walk->background, value);
        }
    }
    walk->call_estimates[check->index] = check->outputs;
}

static void rule(struct walk *walk, struct call_check *check)
{
    struct judgement *judgement = walk->judgement;
    struct candidate *candidate = &check->candidate;
    struct outcome *outcome = &judgement->outcomes[check->index];
    bool spoils = false;

    /* A module may have been reported for its calls before its own turn. */
    if (outcome->status == CALL_CLEAN)
        *outcome = (struct outcome){check->outcome.error, check->outcome.noise, 0,
                                    check->call->golden ? CALL_CLEAN : CALL_UNMATCHED};
    outcome->sent = MAX(check->inputs.error, MAX(check->inputs.noise, check->inputs.jump) / 2);
    if (check->bits_differ)
        outcome->sent = MAX(outcome->sent, walk->background.roundoff);
    outcome->noise = MAX(outcome->noise, walk->background.roundoff / 2);
    if (candidate->cause == CAUSE_ARGUMENT)
        candidate->error = outcome->error;
    if (candidate->excess > 1 && stands(walk, check)) {
        spoils = add_candidate(walk, *candidate);
    } else if (candidate->excess <= 1 && candidate->excess >= NEAR_MISS_EXCESS && !candidate->follows &&
               !check->op->exchange) {
        add_near_miss(walk, check);
    }
    if (call_is_module(check->call->target) && check->call->golden && !spoils)
        withdraw_guesses(walk, check);
    settle_values(walk, check, spoils);
    if (outcome->status == CALL_CLEAN && check->outputs.is_spoiled &&
        (outcome->error > INHERITED_MARGIN * walk->baseline || (check->bits_differ && judgement->compares_bits))) {
        outcome->status = CALL_INHERITS;
        outcome->noise = walk->baseline;
    }
    if (!check->outputs.is_spoiled && !walk->cause_count)
        walk->baseline = MAX(walk->background.error, walk->background.roundoff / 2);
}

static void check_arguments(const struct walk *walk, struct call_check *check)
{
    struct argument_slack slack = {8 * MAX(walk->background.roundoff, walk->background.error), walk->has_selected,
                                   walk->judgement->first_flip != NO_INDEX};
    const struct value_pair *argument = call_differing_argument(walk->flow, check->call, slack);

    if (argument)
        propose_certain(walk, check, CAUSE_ARGUMENT, (uint32_t)(argument - walk->trace->values), &check->inputs);
}

static void check_call(struct walk *walk, uint32_t index)
{
    const struct call_pair *call = &walk->trace->calls[index];
    const struct value_pair *values = walk->trace->values;
    struct call_check check = {.index = index, .call = call, .op = flow_op(walk->flow, index)};
    uint32_t i = call->first_value, end = i + call->value_count;
    size_t ordinal = 0;

    for (uint32_t k = i; k < end; k++)
        background_see_dtypes(&walk->background, &values[k]);
    walk->baseline = MAX(walk->baseline, walk->background.roundoff / 2);
    walk->has_gone_backward |= call->target->phase == PHASE_BACKWARD;
    for (; i < end && !value_is_output(&values[i]); i++) {
        if (values[i].content != CONTENT_OTHER)
            check_input(walk, &check, i, ordinal);
        ordinal += values[i].content == CONTENT_FLOATS;
    }
    if (call->golden)
        check_arguments(walk, &check);
    for (ordinal = 0; i < end; i++) {
        if (values[i].content != CONTENT_OTHER)
            check_output(walk, &check, i, ordinal);
        ordinal += values[i].content == CONTENT_FLOATS;
    }
    rule(walk, &check);
    if (call->target->phase == PHASE_FORWARD)
        walk->forward_recent_count = walk->background.recent_count;
}

static float sensitivity_of(const struct walk *walk)
{
    size_t total = 0, below = 0;

    for (size_t i = 0; i < THRESHOLD_BINS; i++)
        total += walk->thresholds[i];
    for (size_t i = 0; i < THRESHOLD_BINS; i++)
        if (10 * (below += walk->thresholds[i]) > total)
            return exp2f(-(float)i / BINS_PER_OCTAVE);
    return 0;
}

static bool compares_bits(const struct trace *trace)
{
    bool has_checksums = trace->target->has_md5 && trace->golden->has_md5;

    for (const struct value_pair *value = trace->values; has_checksums && value < trace->values + trace->value_count;
         value++)
        if (value->golden && value_roundoff(value->target) != value_roundoff(value->golden))
            return false;
    return has_checksums;
}

static int compare_starts(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return a->cause != b->cause ? (int)a->cause - (int)b->cause : COMPARE(a->value, b->value);
}

struct judgement trace_judge(struct arena *arena, const struct trace *trace, const struct judge_options *options)
{
    struct judgement judgement = {.trace = trace,
                                  .flow = flow_find(arena, trace),
                                  .outcomes = ARENA_ARRAY(arena, struct outcome, trace->call_count + 1),
                                  .options = *options,
                                  .compares_bits = compares_bits(trace),
                                  .first_flip = NO_INDEX};
    struct walk walk = {.arena = arena,
                        .trace = trace,
                        .flow = &judgement.flow,
                        .judgement = &judgement,
                        .estimates = ARENA_ARRAY(arena, struct estimate, trace->value_count + 1),
                        .call_estimates = ARENA_ARRAY(arena, struct estimate, trace->call_count + 1)};

    map_init(&walk.gradients, arena, 0);
    judgement.ends = ends_measure(&judgement.flow);
    judgement.drift = weight_drift_measure(&judgement.flow, options->follows_a_step);
    walk.background.roundoff = judgement.drift.is_updated ? ROUNDOFF_AFTER_UPDATES : 0;
    /* Updated weights hold the noise of the whole of an earlier step. */
    for (uint32_t i = 0; judgement.drift.is_updated && i < trace->value_count; i++)
        background_see_dtypes(&walk.background, &trace->values[i]);
    for (uint32_t i = 0; i < trace->call_count; i++)
        check_call(&walk, i);
    find_biases(&walk);
    find_precision_loss(&walk);
    judgement.sensitivity = sensitivity_of(&walk);
    judgement.candidates = ARENA_ARRAY(arena, struct candidate, walk.candidates.count + 1);
    for (size_t i = 0; i < walk.candidates.count; i++)
        if (!walk.candidates.items[i].is_withdrawn)
            judgement.candidates[judgement.candidate_count++] = walk.candidates.items[i];
    qsort(judgement.candidates, judgement.candidate_count, sizeof *judgement.candidates, compare_starts);
    free(walk.candidates.items);
    free(walk.near_misses.items);
    if (!walk.cause_count && judgement.ends.nonfinite_uncompared)
        find_nonfinite(arena, &judgement);
    return judgement;
}
