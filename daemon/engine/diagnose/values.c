#include "engine/diagnose/walk.h"

/* The noise that a changed selection leaves, at least. */
#define FLIP_NOISE 0.05F
/* Some weights drift this many times as far as the median one. */
#define DRIFT_SPREAD 3

static void note_flip(struct walk *walk, const struct call_check *check, struct estimate *estimate)
{
    estimate->noise = MAX(estimate->noise, FLIP_NOISE);
    estimate->jump = MAX(estimate->jump, 1.5F * FLIP_NOISE);
    estimate->may_flip = true;
    if (walk->judgement->first_flip == NO_INDEX && !estimate->is_spoiled)
        walk->judgement->first_flip = check->index;
}

static bool differs_at_all(const struct value_pair *value)
{
    return value->golden && (value->error > 0 || value->gap == GAP_COUNT || value->bits_differ);
}

static void check_integer_input(struct walk *walk, struct call_check *check, uint32_t index, struct estimate inherited)
{
    const struct value_pair *value = &walk->trace->values[index];
    struct estimate *estimate = &walk->estimates[index];

    walk->judgement->data_count += value->gap != GAP_UNKNOWN && !walk->has_selected;
    if (inherited.may_flip)
        *estimate = (struct estimate){.noise = inherited.noise, .is_spoiled = inherited.is_spoiled, .may_flip = true};
    if (!differs_at_all(value))
        return;
    estimate->is_spoiled = inherited.is_spoiled;
    if (inherited.may_flip || walk->judgement->first_flip != NO_INDEX || value->healthy_error > 0) {
        note_flip(walk, check, estimate);
    } else {
        estimate->error = estimate->norm_error = 1;
        propose_certain(walk, check, CAUSE_DATA, index, &inherited);
    }
}

/* Updates follow the sign of a gradient more than its size, so their noise does not shrink with a weight's own. */
static struct assessment assess_updated(struct walk *walk, const struct value_pair *value)
{
    double top = value_pair_top(value);
    double typical = walk->weight_count ? exp(walk->weight_logs / (double)walk->weight_count) : 1;
    float share = top < typical && value->gap == GAP_MEASURED ? (float)(top / typical) : 1;
    float floor = MAX(DRIFT_PER_UPDATE, DRIFT_SPREAD * walk->judgement->drift.typical) / MAX(share, 1e-6F);
    float error = value->error * share;

    floor = MAX(floor, value->healthy_error);
    return (struct assessment){value->error / floor / 6, value->error, floor, value->seen_in,
                               .estimate = {error, value->norm_error * share, value->peak_error * share,
                                            .noise = value->is_exact ? error : MIN(4 * error, 1)}};
}

static void check_parameter(struct walk *walk, struct call_check *check, uint32_t index)
{
    const struct value_pair *value = &walk->trace->values[index];
    double top = value_top(value_reference(value));

    if (!value->golden || value->gap == GAP_UNKNOWN)
        return;
    if (top > 0 && top < INFINITY && (value->target->form->shape.dims >= 2)) {
        walk->weight_logs += log(top);
        walk->weight_count++;
    }
    struct assessment assessment = walk->judgement->drift.is_updated
                                       ? assess_updated(walk, value)
                                       : noise_assess_conversion(&walk->background, value);
    walk->judgement->parameter_count++;
    walk->estimates[index] = assessment.estimate;
    if (value->gap == GAP_COUNT || value->gap == GAP_NONFINITE)
        propose_certain(walk, check, CAUSE_PARAMETER, index, &assessment.estimate);
    else if (assessment.excess > 1)
        propose(check, CAUSE_PARAMETER, index, &assessment);
    else if (value->bits_differ && walk->judgement->compares_bits)
        propose_certain(walk, check, CAUSE_CHECKSUM, index, &assessment.estimate);
}

/* The dumper takes checksums on another thread, while the call may already be changing the tensor. */
static bool is_overwritten(const struct walk *walk, uint32_t index)
{
    uint32_t call = walk->flow->links[index].call;
    const struct callee *callee = walk->trace->calls[call].target->callee;

    return !value_is_output(&walk->trace->values[index]) && value_has_extremes(walk->trace->values[index].target) &&
           (callee->op->exchange || callee->is_in_place);
}

bool walk_is_repeat(const struct walk *walk, uint32_t index)
{
    const struct link *link = &walk->flow->links[index];
    const struct value_pair *value = &walk->trace->values[index];

    if (link->source == NO_INDEX || link->is_part)
        return false;
    const struct value_pair *source = &walk->trace->values[link->source];
    /* Elements show what statistics cannot, such as a permutation. */
    return values_repeat(value, source) && (source->golden || !value->golden) &&
           (value->bits_differ <= source->bits_differ || is_overwritten(walk, index)) &&
           value->error <= 2 * source->error + walk->background.roundoff;
}

/* Without APIs no selection is on record, and only a few rows more or fewer in a module's input tell of one. */
static bool looks_routed(const struct walk *walk, const struct call_check *check, enum cause cause,
                         const struct value_pair *value)
{
    struct str shape = value->target->form->shape_label, golden_shape = value->golden->form->shape_label;
    size_t comma = str_find(shape, STR(",")), golden_comma = str_find(golden_shape, STR(","));

    return !walk->flow->has_apis && cause == CAUSE_INPUT && check->index > 0 && comma != STR_NOT_FOUND &&
           golden_comma != STR_NOT_FOUND && str_equal(str_skip(shape, comma), str_skip(golden_shape, golden_comma)) &&
           MAX(value->target->form->count, value->golden->form->count) / 2 <
               MIN(value->target->form->count, value->golden->form->count);
}

static void check_floats(struct walk *walk, struct call_check *check, enum cause cause, uint32_t index,
                         const struct inherited *inherited, const struct assessment *assessment)
{
    const struct value_pair *value = &walk->trace->values[index];
    struct estimate *estimate = &walk->estimates[index];

    *estimate = assessment->estimate;
    if (!value->golden || value->gap == GAP_UNKNOWN ||
        (cause == CAUSE_OUTPUT && check->counts_differ && !estimate->may_flip))
        return;
    if (value->gap == GAP_NONFINITE && inherited->estimate.error < 1) {
        propose_certain(walk, check, CAUSE_NONFINITE, index, estimate);
        if (check->candidate.value == index && inherited->estimate.extra && !estimate->is_spoiled)
            move_to_extra_calls(walk, &check->candidate, inherited->estimate.extra - 1);
    } else if (value->gap == GAP_COUNT && !estimate->may_flip && walk->judgement->first_flip == NO_INDEX &&
               !looks_routed(walk, check, cause, value)) {
        /* Code that is written another way may lay its inputs out another way. */
        if (cause == CAUSE_OUTPUT || !(check->call->absent_count || inherited->estimate.extra || value->is_mask))
            propose_certain(walk, check, CAUSE_SHAPE, index, estimate);
    } else {
        if (value->gap == GAP_COUNT)
            note_flip(walk, check, estimate);
        propose_traced(walk, check, cause, index, &inherited->estimate, assessment);
        if (value->bits_differ && walk->judgement->compares_bits && !check->bits_differ && !estimate->is_spoiled &&
            value->healthy_error <= 0)
            propose_certain(walk, check, CAUSE_CHECKSUM, index, estimate);
    }
}

/* Buffers, and weights that no module lists, drift with each update too. */
static bool may_be_state(const struct walk *walk, const struct call_check *check, uint32_t index)
{
    const struct link *link = &walk->flow->links[index];
    const struct value_pair *value = &walk->trace->values[index];

    return walk->judgement->drift.is_updated && check->call->target->phase == PHASE_FORWARD &&
           value->gap == GAP_MEASURED && (link->source == NO_INDEX || link->is_part) && !link->is_arrival &&
           (value->target->form->requires_grad == GRAD_TRUE || !(value->target->form->shape.dims >= 2));
}

void check_input(struct walk *walk, struct call_check *check, uint32_t index, size_t ordinal)
{
    const struct value_pair *value = &walk->trace->values[index];
    const struct link *link = &walk->flow->links[index];
    struct estimate *estimate = &walk->estimates[index];

    if (walk_is_repeat(walk, index)) {
        *estimate = walk->estimates[link->source];
    } else if (flow_may_hold_garbage(walk->flow, index)) {
        if (!op_has(check->op, OP_WRITES_PART))
            return;
        *estimate = (struct estimate){value->error, value->norm_error, value->peak_error, .noise = 0};
    } else if (link->is_parameter && value->content == CONTENT_FLOATS) {
        check_parameter(walk, check, index);
    } else {
        struct inherited inherited = inherited_by_input(walk, check->call, index, ordinal);

        if (value->content == CONTENT_INTEGERS) {
            check_integer_input(walk, check, index, inherited.estimate);
        } else {
            struct assessment assessment = noise_assess(&walk->background, &inherited, value);
            if (assessment.excess > NEAR_MISS_EXCESS && may_be_state(walk, check, index))
                assessment = assess_updated(walk, value);
            weigh_detour(walk, index, &assessment);
            check_floats(walk, check, CAUSE_INPUT, index, &inherited, &assessment);
            estimate->extra = value->golden ? 0 : inherited.estimate.extra;
        }
    }
    check->counts_differ |= value->gap == GAP_COUNT;
    check->bits_differ |= walk->trace->values[walk_is_repeat(walk, index) ? link->source : index].bits_differ;
    estimate_merge(&check->inputs, estimate, 1);
    /* A small weight's drift counts for little in a layer, and in full where the call works on that weight alone. */
    const struct value_pair *result =
        walk->judgement->drift.is_updated ? call_floats(walk->trace, check->call, true, 0) : NULL;
    if (result && value->content == CONTENT_FLOATS && result->target->form->count == value->target->form->count)
        estimate_merge(&check->inputs,
                       &(struct estimate){value->error, value->norm_error, value->peak_error, .noise = 0}, 1);
    if (estimate->extra && (!check->inputs.extra || estimate->extra < check->inputs.extra))
        check->inputs.extra = estimate->extra;
}

/* Masks and counts that are held in floats are as exact as integers. */
static bool selects_by_floats(const struct walk *walk, const struct call_check *check)
{
    const struct value_pair *input = call_floats(walk->trace, check->call, false, 0);

    if (!input || op_has(check->op, OP_EXACT) || check->op->exchange || check->op == &op_module)
        return false;
    const struct value *profile = value_reference(input);
    return input->error > 0 || op_has(check->op, OP_SELECTS) || profile->max != floor(profile->max) ||
           profile->min != floor(profile->min);
}

static void check_integer_output(struct walk *walk, struct call_check *check, uint32_t index)
{
    const struct value_pair *value = &walk->trace->values[index];
    struct estimate *estimate = &walk->estimates[index], inherited = check->inputs;

    if (check->op == &op_module)
        background_merge_recent(&walk->background, &inherited, 0);
    *estimate = (struct estimate){.is_spoiled = inherited.is_spoiled, .may_flip = inherited.may_flip};
    if (selects_by_floats(walk, check)) {
        const struct estimate *scores =
            &walk->estimates[call_floats(walk->trace, check->call, false, 0) - walk->trace->values];
        walk->has_selected = estimate->may_flip = true;
        estimate->noise = sqrtf(MAX(MAX(scores->error, walk->background.error), walk->background.roundoff)) / 2;
    } else if (estimate->may_flip) {
        estimate->noise = inherited.noise;
    }
    if (!differs_at_all(value)) {
        estimate->noise = value->is_exact ? 0 : estimate->noise;
    } else if (estimate->may_flip || (check->op->exchange && walk->has_selected) || value->healthy_error > 0) {
        note_flip(walk, check, estimate);
    } else {
        estimate->error = estimate->norm_error = 1;
        if (inherited.error < 1 && !check->counts_differ)
            propose_certain(walk, check, value->gap == GAP_COUNT ? CAUSE_SHAPE : CAUSE_OUTPUT, index, &inherited);
    }
    background_add_recent(&walk->background,
                          &(struct estimate){.noise = estimate->noise,
                                             .jump = estimate->jump,
                                             .is_spoiled = estimate->is_spoiled,
                                             .may_flip = estimate->may_flip},
                          INFINITY);
}

/* An API's backward op records its last autograd node, and another layout or device may end in another node. */
static bool shows_another_node(const struct call_pair *call, const struct value_pair *output)
{
    return call->golden && call->target->phase == PHASE_BACKWARD && !call_is_module(call->target) &&
           (output->gap == GAP_COUNT || call->target->value_count != call->golden->value_count);
}

static void check_new_floats(struct walk *walk, struct call_check *check, uint32_t index, size_t ordinal)
{
    const struct value_pair *value = &walk->trace->values[index];
    const struct link *link = &walk->flow->links[index];
    struct inherited inherited = inherited_by_output(walk, check->call, &check->inputs, index, ordinal);

    if (shows_another_node(check->call, value) && walk->judgement->first_flip == NO_INDEX) {
        walk->estimates[index] = inherited.estimate;
        return;
    }
    inherited.estimate.extra =
        call_is_module(check->call->target) && link->source != NO_INDEX ? walk->estimates[link->source].extra : 0;
    struct assessment assessment = noise_assess(&walk->background, &inherited, value);
    check_floats(walk, check, CAUSE_OUTPUT, index, &inherited, &assessment);
    check->outcome.noise = MAX(check->outcome.noise, assessment.floor);
    /* An optimizer's calls are all but blind, and say nothing of how well the model was judged. */
    bool is_optimizer = walk->has_gone_backward && check->call->target->phase == PHASE_FORWARD &&
                        walk->flow->backward[check->index] == NO_INDEX;
    if (value->gap == GAP_MEASURED && value_has_extremes(value->target) && !inherited.estimate.is_spoiled &&
        !is_optimizer) {
        double bin = -log2f(assessment.scale_threshold) * BINS_PER_OCTAVE;
        walk->thresholds[bin > 0 ? (size_t)MIN(bin, THRESHOLD_BINS - 1) : 0]++;
    }
}

void check_output(struct walk *walk, struct call_check *check, uint32_t index, size_t ordinal)
{
    const struct value_pair *value = &walk->trace->values[index];

    if (op_has(check->op, OP_RETURNS_GARBAGE))
        return;
    /* Integers share their extremes by chance: every mask has 0 and 1. */
    if (walk_is_repeat(walk, index) && (value->content == CONTENT_FLOATS || call_is_module(check->call->target))) {
        walk->estimates[index] = walk->estimates[walk->flow->links[index].source];
        check->outcome.noise =
            MAX(check->outcome.noise,
                walk->judgement->outcomes[walk->flow->links[walk->flow->links[index].source].call].noise);
    } else if (value->content == CONTENT_INTEGERS) {
        check_integer_output(walk, check, index);
    } else {
        check_new_floats(walk, check, index, ordinal);
    }
    if (!check->call->golden && !walk_is_repeat(walk, index))
        walk->estimates[index].extra = check->inputs.extra ? check->inputs.extra : check->index + 1;
    if (value->golden)
        check->outcome.error = MAX(check->outcome.error, walk->estimates[index].error);
}
