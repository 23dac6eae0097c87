#include "engine/diagnose/judge.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/diagnose/arguments.h"
#include "engine/diagnose/blame.h"
#include "engine/diagnose/effect.h"
#include "engine/diagnose/exact.h"
#include "engine/diagnose/inherited.h"
#include "engine/diagnose/patterns.h"

static bool has_flipped(const struct walk *walk)
{
    return walk->judgement->first_flip != NO_INDEX;
}

static void note_flip(struct walk *walk, struct estimate *estimate)
{
    estimate->noise = MAX(estimate->noise, method.flip_noise);
    estimate->jump = MAX(estimate->jump, method.flip_jump);
    estimate->may_flip = true;
    if (!has_flipped(walk) && !estimate->is_spoiled)
        walk->judgement->first_flip = walk->check.index;
}

static bool differs_at_all(const struct value_pair *value)
{
    return value->golden && (value->error > 0 || value->gap == GAP_COUNT || value->bits_differ);
}

/* The dumper takes checksums on another thread, while the call may already be changing the tensor. */
static bool is_overwritten(const struct walk *walk, const struct value_pair *value)
{
    const struct callee *callee = walk->check.pair->target->callee;

    return !value->is_output && value_has_extremes(value->target) && (callee->op->exchange || callee->is_in_place);
}

/* The earlier pair that already answers for the same tensor, or NULL. */
static const struct value_pair *repeated_pair(const struct walk *walk, const struct value_pair *value)
{
    if (!has_whole_source(link_of(walk, value)))
        return NULL;
    const struct value_pair *source = &walk->trace->values[link_of(walk, value)->source];
    /* Elements show what statistics cannot, such as a permutation. */
    bool shows_more = (value->golden && !source->golden) ||
                      value->error > 2 * source->error + walk->background.roundoff ||
                      (value->bits_differ && !source->bits_differ && !is_overwritten(walk, value));
    return !shows_more && values_repeat(value, source) ? source : NULL;
}

/* Without APIs no selection is on record, and only a few rows more or fewer in a module's input tell of one. */
static bool looks_routed(const struct walk *walk, const struct value_pair *value)
{
    const struct form *t = value->target->form, *g = value->golden->form;

    return !walk->flow->has_apis && !value->is_output && walk->check.index > 0 && t->shape.dims > 1 &&
           t->shape.dims == g->shape.dims && MAX(t->count, g->count) / 2 < MIN(t->count, g->count) &&
           memcmp(t->shape.sizes + 1, g->shape.sizes + 1, (t->shape.dims - 1) * sizeof *t->shape.sizes) == 0;
}

static void check_floats(struct walk *walk, const struct value_pair *value, const struct estimate *inherited,
                         const struct assessment *assessment)
{
    const struct call_check *check = &walk->check;
    struct estimate *estimate = estimate_of(walk, value);

    *estimate = assessment->estimate;
    if (value->gap == GAP_UNKNOWN || (value->is_output && check->counts_differ && !estimate->may_flip))
        return;
    if (value->gap == GAP_NONFINITE && inherited->error < 1) {
        propose_certain(walk, CAUSE_NONFINITE, value, estimate->is_spoiled);
        if (check->candidate.value == value_index(walk->trace, value) && inherited->extra && !estimate->is_spoiled)
            move_to_extra_calls(walk, inherited->extra - 1);
    } else if (value->gap == GAP_COUNT && !estimate->may_flip && !has_flipped(walk) && !looks_routed(walk, value)) {
        /* Code that is written another way may lay its inputs out another way. */
        if (value->is_output || !(check->pair->absent_count || inherited->extra || value->is_mask))
            propose_certain(walk, CAUSE_SHAPE, value, estimate->is_spoiled);
    } else {
        if (value->gap == GAP_COUNT)
            note_flip(walk, estimate);
        propose_upstream(walk, value->is_output ? CAUSE_OUTPUT : CAUSE_INPUT, value, inherited, assessment);
        if (value->bits_differ && walk->judgement->compares_bits && !check->bits_differ && !estimate->is_spoiled &&
            value->healthy_error <= 0)
            propose_certain(walk, CAUSE_CHECKSUM, value, false);
    }
}

/* Updates follow the sign of a gradient more than its size, so their noise does not shrink with a weight's own. */
static struct assessment assess_updated(const struct walk *walk, const struct value_pair *value)
{
    double typical = walk->weight_count ? exp(walk->weight_logs / (double)walk->weight_count) : 1;
    float share =
        value_pair_top(value) < typical && value->gap == GAP_MEASURED ? (float)(value_pair_top(value) / typical) : 1;
    float drift = MAX(method.drift_per_update, method.drift_spread * walk->judgement->drift.typical);
    float floor = MAX(drift / MAX(share, 1e-6F), value->healthy_error), error = value->error * share;

    return (struct assessment){value->error / floor / (float)method.margin, value->error, floor, value->seen_in,
                               .estimate = {error, value->norm_error * share, value->peak_error * share,
                                            .noise = value->is_exact ? error : MIN(method.drift_unseen * error, 1)}};
}

static void check_parameter(struct walk *walk, const struct value_pair *value)
{
    if (value->gap == GAP_UNKNOWN)
        return;
    double top = value_top(value->golden);
    if (top > 0 && top < INFINITY && value->target->form->shape.dims >= 2) {
        walk->weight_logs += log(top);
        walk->weight_count++;
    }
    struct assessment assessment = walk->judgement->drift.is_updated
                                       ? assess_updated(walk, value)
                                       : noise_assess_conversion(walk->background.roundoff, value);
    walk->judgement->parameter_count++;
    *estimate_of(walk, value) = assessment.estimate;
    if (value->gap == GAP_COUNT || value->gap == GAP_NONFINITE)
        propose_certain(walk, CAUSE_PARAMETER, value, false);
    else if (assessment.excess > 1)
        propose(walk, CAUSE_PARAMETER, value, &assessment);
    else if (value->bits_differ && walk->judgement->compares_bits)
        propose_certain(walk, CAUSE_CHECKSUM, value, false);
}

static void check_integer_input(struct walk *walk, const struct value_pair *value, struct estimate inherited)
{
    struct estimate *estimate = estimate_of(walk, value);

    walk->judgement->data_count += value->gap != GAP_UNKNOWN && !walk->has_selected;
    if (inherited.may_flip)
        *estimate = (struct estimate){.noise = inherited.noise, .is_spoiled = inherited.is_spoiled, .may_flip = true};
    if (!differs_at_all(value))
        return;
    estimate->is_spoiled = inherited.is_spoiled;
    /* A selection gives indexes, and no labels to ignore. */
    bool may_be_selected =
        value->target->min == value->golden->min || MIN(value->target->min, value->golden->min) >= -1;
    if (((inherited.may_flip || has_flipped(walk)) && may_be_selected) || value->healthy_error > 0) {
        note_flip(walk, estimate);
    } else {
        estimate->error = estimate->norm_error = 1;
        propose_certain(walk, CAUSE_DATA, value, inherited.is_spoiled);
        move_to_maker_of_extreme(walk, value);
    }
}

/* Buffers, and weights that no module lists, drift with each update too. */
static bool may_be_state(const struct walk *walk, const struct value_pair *value)
{
    return walk->judgement->drift.is_updated && walk->check.phase == PHASE_FORWARD && value->gap == GAP_MEASURED &&
           !has_whole_source(link_of(walk, value)) && !link_of(walk, value)->is_arrival &&
           (value->target->form->requires_grad == GRAD_TRUE || value->target->form->shape.dims < 2);
}

static void check_float_input(struct walk *walk, const struct value_pair *value, size_t ordinal)
{
    struct inherited inherited = inherited_by_input(walk, value, ordinal);
    struct assessment assessment = noise_assess(&walk->background, &inherited, value);

    if (assessment.excess > method.near_miss && may_be_state(walk, value))
        assessment = assess_updated(walk, value);
    weigh_detour(walk, value, &assessment);
    check_floats(walk, value, &inherited.estimate, &assessment);
    estimate_of(walk, value)->extra = value->golden ? 0 : inherited.estimate.extra;
}

static void check_input(struct walk *walk, const struct value_pair *value, size_t ordinal)
{
    struct call_check *check = &walk->check;
    const struct value_pair *repeated = repeated_pair(walk, value);
    struct estimate *estimate = estimate_of(walk, value), seen = estimate_seen(value);

    if (repeated) {
        *estimate = *estimate_of(walk, repeated);
    } else if (flow_may_hold_garbage(walk->flow, value_index(walk->trace, value))) {
        if (!op_has(check->op, OP_WRITES_PART))
            return;
        *estimate = seen;
    } else if (value->content == CONTENT_INTEGERS) {
        check_integer_input(walk, value, inherited_by_input(walk, value, ordinal).estimate);
    } else if (link_of(walk, value)->is_parameter) {
        check_parameter(walk, value);
    } else {
        check_float_input(walk, value, ordinal);
    }
    check->counts_differ |= value->gap == GAP_COUNT;
    check->bits_differ |= (repeated ? repeated : value)->bits_differ;
    estimate_merge(&check->inputs, estimate, 1);
    /* A small weight's drift counts for little in a layer, and in full where the call works on that weight alone. */
    const struct value_pair *result =
        walk->judgement->drift.is_updated ? call_floats(walk->trace, check->pair, true, 0) : NULL;
    if (result && value->content == CONTENT_FLOATS && result->target->form->count == value->target->form->count)
        estimate_merge(&check->inputs, &seen, 1);
    if (estimate->extra && (!check->inputs.extra || estimate->extra < check->inputs.extra))
        check->inputs.extra = estimate->extra;
}

static void check_arguments(struct walk *walk)
{
    struct argument_slack slack = {method.margin_argument * MAX(walk->background.roundoff, walk->background.error),
                                   walk->has_selected, has_flipped(walk)};
    const struct value_pair *argument = call_differing_argument(walk->flow, walk->check.pair, slack);

    if (argument)
        propose_certain(walk, CAUSE_ARGUMENT, argument, walk->check.inputs.is_spoiled);
}

/* The floats by which the call makes its integers, or NULL. Masks and counts that are held in floats are as exact as
 * integers, and do not count. */
static const struct value_pair *selecting_scores(const struct walk *walk)
{
    const struct op *op = walk->check.op;
    const struct value_pair *input = call_floats(walk->trace, walk->check.pair, false, 0);

    if (!input || op_has(op, OP_EXACT) || op->exchange || op == &op_module)
        return NULL;
    const struct value *scores = value_reference(input);
    bool is_whole = scores->max == floor(scores->max) && scores->min == floor(scores->min);
    return input->error > 0 || op_has(op, OP_SELECTS) || !is_whole ? input : NULL;
}

static void check_integer_output(struct walk *walk, const struct value_pair *value)
{
    const struct call_check *check = &walk->check;
    const struct value_pair *scores = selecting_scores(walk);
    struct estimate *estimate = estimate_of(walk, value), inherited = check->inputs;
    struct background *background = &walk->background;

    if (check->op == &op_module)
        background_merge_recent(background, &inherited, 0);
    *estimate = (struct estimate){.is_spoiled = inherited.is_spoiled, .may_flip = inherited.may_flip};
    if (scores) {
        walk->has_selected = estimate->may_flip = true;
        estimate->noise =
            sqrtf(MAX(MAX(estimate_of(walk, scores)->error, background->error), background->roundoff)) / 2;
    } else if (estimate->may_flip) {
        estimate->noise = inherited.noise;
    }
    bool may_differ = estimate->may_flip || (check->op->exchange && walk->has_selected) || value->healthy_error > 0;
    if (!differs_at_all(value))
        estimate->noise = value->is_exact ? 0 : estimate->noise;
    else if (may_differ)
        note_flip(walk, estimate);
    background_add_recent(background, estimate, INFINITY);
    if (!differs_at_all(value) || may_differ)
        return;
    estimate->error = estimate->norm_error = 1;
    /* Code that is written another way builds its masks another way. */
    if (inherited.error < 1 && !check->counts_differ && !(check->pair->is_rewritten && value->gap == GAP_COUNT))
        propose_certain(walk, value->gap == GAP_COUNT ? CAUSE_SHAPE : CAUSE_OUTPUT, value, inherited.is_spoiled);
}

static void check_float_output(struct walk *walk, const struct value_pair *value, size_t ordinal)
{
    struct call_check *check = &walk->check;
    const struct call_pair *pair = check->pair;
    uint32_t source = link_of(walk, value)->source;
    struct inherited inherited = inherited_by_output(walk, value, ordinal);

    /* An API's backward call records its last autograd node, and another layout or device may end in another node. */
    if (pair->golden && check->phase == PHASE_BACKWARD && !check->is_module && !has_flipped(walk) &&
        (value->gap == GAP_COUNT || pair->target->value_count != pair->golden->value_count)) {
        *estimate_of(walk, value) = inherited.estimate;
        return;
    }
    inherited.estimate.extra = check->is_module && source != NO_INDEX ? walk->estimates[source].extra : 0;
    struct assessment assessment = noise_assess(&walk->background, &inherited, value);
    check_floats(walk, value, &inherited.estimate, &assessment);
    check->noise = MAX(check->noise, assessment.floor);
    /* An optimizer's calls are all but blind, and say nothing of how well the model was judged. */
    bool is_optimizer =
        walk->has_gone_backward && check->phase == PHASE_FORWARD && walk->flow->backward[check->index] == NO_INDEX;
    if (value->gap == GAP_MEASURED && value_has_extremes(value->target) && !inherited.estimate.is_spoiled &&
        !is_optimizer) {
        double bin = -log2f(assessment.scale_threshold) * BINS_PER_OCTAVE;
        walk->thresholds[bin > 0 ? (size_t)MIN(bin, THRESHOLD_BINS - 1) : 0]++;
    }
}

static void check_output(struct walk *walk, const struct value_pair *value, size_t ordinal)
{
    struct call_check *check = &walk->check;
    const struct value_pair *repeated = repeated_pair(walk, value);
    struct estimate *estimate = estimate_of(walk, value);

    /* Integers share their extremes by chance: every mask has 0 and 1. */
    if (repeated && (value->content == CONTENT_FLOATS || check->is_module)) {
        *estimate = *estimate_of(walk, repeated);
        check->noise = MAX(check->noise, walk->judgement->outcomes[link_of(walk, repeated)->call].noise);
    } else if (value->content == CONTENT_INTEGERS) {
        check_integer_output(walk, value);
    } else {
        check_float_output(walk, value, ordinal);
    }
    estimate->is_new = !repeated;
    /* Runs write one mask in many ways, far from where it is used. */
    if (!check->pair->golden && !repeated && !(value_is_mask(value->target) && value->target->max == 0))
        estimate->extra = check->inputs.extra ? check->inputs.extra : check->index + 1;
    if (value->golden)
        check->error = MAX(check->error, estimate->error);
}

/* However a model is written, such a call's result has the same gradient. */
static bool takes_weight(const struct walk *walk, uint32_t forward)
{
    const struct value_pair *weight = call_floats(walk->trace, &walk->trace->calls[forward], false, 1);

    return op_has(flow_op(walk->flow, forward), OP_PRODUCT) && weight && weight->target->form->shape.dims == 2 &&
           weight->target->form->requires_grad == GRAD_TRUE && weight->gap == GAP_MEASURED;
}

/* Whether the call's best proposal is one that its kind of call can answer for. */
static bool can_answer(const struct walk *walk)
{
    const struct call_check *check = &walk->check;
    bool is_input = !walk->trace->values[check->candidate.value].is_output;

    if (check->candidate.rule)
        return true;
    if (check->phase == PHASE_BACKWARD && check->pair->forward != NO_INDEX && !check->is_module)
        return walk->judgement->outcomes[check->pair->forward].status != CALL_UNMATCHED &&
               !(check->pair->is_rewritten && is_input && !takes_weight(walk, check->pair->forward));
    /* A module is listed after its calls. What none of them took, and left no trace in its result, was not used. */
    if (walk->flow->has_apis && check->is_module && check->phase == PHASE_FORWARD && is_input &&
        check->candidate.call == check->index && check->candidate.cause != CAUSE_PARAMETER)
        return check->error > method.margin_inherited * walk->baseline;
    return true;
}

/* Passes the outcome on to the call's tensors, and those to the background noise. */
static void settle_values(struct walk *walk, bool spoils)
{
    const struct call_check *check = &walk->check;
    const struct value_pair *evidence = &walk->trace->values[check->candidate.value];
    const struct value_pair *value = call_values(walk->trace, check->pair), *end = call_end(walk->trace, check->pair);

    for (size_t ordinal = 0; value < end; value++) {
        struct estimate *estimate = estimate_of(walk, value);
        const struct candidate *miss = estimate->near_miss ? &walk->near_misses.items[estimate->near_miss - 1] : NULL;

        if (value->content == CONTENT_OTHER)
            continue;
        estimate->is_spoiled |= spoils && (value->is_output || value == evidence);
        if (miss && (check->index - miss->call > method.near_miss_reach || estimate->error < miss->error / 2))
            estimate->near_miss = 0;
        estimate_merge(&walk->call_estimates[check->index], estimate, 1);
        if (!value->is_output || value->content != CONTENT_FLOATS)
            continue;
        /* Nothing more in the pass depends on a parameter's gradient. */
        if (!remember_parameter_gradient(walk, value, ordinal++) && estimate->is_new) {
            background_add_recent(&walk->background, estimate, value_rms(value_reference(value)));
            if (value->gap == GAP_MEASURED && value->target->form->count > 1)
                background_add(&walk->background, value);
        }
    }
}

static void decide(struct walk *walk)
{
    struct call_check *check = &walk->check;
    struct candidate *candidate = &check->candidate;
    struct outcome *outcome = &walk->judgement->outcomes[check->index];
    float roundoff = walk->background.roundoff;
    bool spoils = false;

    /* A module may have been blamed for its calls before its own turn. */
    if (outcome->status == CALL_CLEAN)
        *outcome = (struct outcome){check->error, check->noise, 0, check->pair->golden ? CALL_CLEAN : CALL_UNMATCHED};
    outcome->sent = MAX(check->inputs.error, MAX(check->inputs.noise, check->inputs.jump) / 2);
    outcome->sent = MAX(outcome->sent, check->bits_differ ? roundoff : 0);
    outcome->noise = MAX(outcome->noise, roundoff / 2);
    if (candidate->cause == CAUSE_ARGUMENT)
        candidate->error = outcome->error;
    if (candidate->excess > 1)
        spoils = can_answer(walk) && add_candidate(walk, *candidate);
    else if (candidate->excess >= method.near_miss && !candidate->follows && !check->op->exchange)
        add_near_miss(walk);
    if (check->is_module && check->pair->golden && !spoils)
        withdraw_guesses(walk);
    walk->call_estimates[check->index] = (struct estimate){0};
    settle_values(walk, spoils);

    bool is_spoiled = walk->call_estimates[check->index].is_spoiled;
    if (outcome->status == CALL_CLEAN && is_spoiled &&
        (outcome->error > method.margin_inherited * walk->baseline ||
         (check->bits_differ && walk->judgement->compares_bits))) {
        outcome->status = CALL_INHERITS;
        outcome->noise = walk->baseline;
    }
    if (!is_spoiled && !walk->cause_count)
        walk->baseline = MAX(walk->background.error, roundoff / 2);
}

static void check_call(struct walk *walk, uint32_t index)
{
    const struct call_pair *pair = &walk->trace->calls[index];
    const struct value_pair *value = call_values(walk->trace, pair), *end = call_end(walk->trace, pair);
    struct background *background = &walk->background;

    walk->check = (struct call_check){
        index, pair, flow_op(walk->flow, index), pair->target->phase, call_is_module(pair->target), .error = 0};
    for (const struct value_pair *any = value;
         any < end && background->roundoff < walk->judgement->census.shared_roundoff; any++)
        background->roundoff = MAX(background->roundoff, shared_roundoff(any));
    walk->baseline = MAX(walk->baseline, background->roundoff / 2);
    walk->has_gone_backward |= walk->check.phase == PHASE_BACKWARD;
    /* `ordinal` counts the tensors of floats among the inputs, and then among the outputs. */
    for (size_t ordinal = 0; value < end && !value->is_output; ordinal += value++->content == CONTENT_FLOATS)
        if (value->content != CONTENT_OTHER)
            check_input(walk, value, ordinal);
    if (pair->golden)
        check_arguments(walk);
    for (size_t ordinal = 0; value < end; ordinal += value++->content == CONTENT_FLOATS)
        if (value->content != CONTENT_OTHER && !(op_has(walk->check.op, OP_RETURNS_GARBAGE | OP_CUTS) &&
                                                 flow_may_hold_garbage(walk->flow, value_index(walk->trace, value))))
            check_output(walk, value, ordinal);
    check_exact(walk);
    if (walk->check.candidate.excess > 1 && set_aside_if_harmless(walk)) {
        check_call(walk, index);
        return;
    }
    decide(walk);
    if (walk->check.phase == PHASE_FORWARD)
        walk->forward_recent_count = background->recent_count;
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

static void compare_with_golden(struct walk *walk)
{
    const struct trace *trace = walk->trace;
    struct judgement *judgement = walk->judgement;

    walk->estimates = ARENA_ARRAY(walk->arena, struct estimate, trace->value_count + 1);
    walk->call_estimates = ARENA_ARRAY(walk->arena, struct estimate, trace->call_count + 1);
    map_init(&walk->gradients, walk->arena, 0);
    judgement->compares_bits = trace->target->has_md5 && trace->golden->has_md5 && !judgement->census.unlike_dtypes;
    judgement->drift =
        weight_drift_measure(walk->flow, judgement->options.follows_a_step, judgement->census.has_backward);
    /* Updated weights hold the noise of the whole of an earlier step. */
    if (judgement->drift.is_updated)
        walk->background.roundoff = MAX(method.roundoff_after_updates, judgement->census.shared_roundoff);
    for (uint32_t i = 0; i < trace->call_count; i++)
        if (trace->calls[i].target->is_dry_run)
            judgement->outcomes[i].status = CALL_UNMATCHED;
        else
            check_call(walk, i);
    restore_if_harmful(walk);
    find_missing_gradient(walk);
    find_untied_weights(walk);
    find_odd_gradient(walk);
    find_biases(walk);
    find_precision_loss(walk);
    blame_by_outcomes(walk);
    judgement->sensitivity = sensitivity_of(walk);
}

static int compare_starts(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;

    if (a->start != b->start)
        return COMPARE(a->start, b->start);
    return a->cause != b->cause ? COMPARE(a->cause, b->cause) : COMPARE(a->value, b->value);
}

struct judgement trace_judge(struct arena *arena, const struct trace *trace, const struct judge_options *options)
{
    struct judgement judgement = {trace,
                                  *options,
                                  trace_census(trace),
                                  flow_find(arena, trace),
                                  .outcomes = ARENA_ARRAY(arena, struct outcome, trace->call_count + 1),
                                  .first_unused = NO_INDEX,
                                  .first_flip = NO_INDEX};
    struct arena scratch = {0};
    struct walk walk = {.arena = &scratch, .trace = trace, .flow = &judgement.flow, .judgement = &judgement};

    judgement.ends = ends_measure(&judgement.flow, MAX(judgement.census.roundoff, trace->quantised_noise));
    if (trace->golden)
        compare_with_golden(&walk);
    if (!trace->golden || (!walk.cause_count && judgement.ends.nonfinite_uncompared))
        find_nonfinite(&walk);
    find_fresh_random_numbers(&walk);
    judgement.candidates = ARENA_ARRAY(arena, struct candidate, walk.candidates.count + 1);
    for (size_t i = 0; i < walk.candidates.count; i++) {
        const struct candidate *candidate = &walk.candidates.items[i];

        assert(candidate->call < trace->call_count && candidate->value < trace->value_count);
        if (!candidate->is_withdrawn)
            judgement.candidates[judgement.candidate_count++] = *candidate;
    }
    qsort(judgement.candidates, judgement.candidate_count, sizeof *judgement.candidates, compare_starts);
    free(walk.candidates.items);
    free(walk.near_misses.items);
    arena_free(&scratch);
    return judgement;
}
