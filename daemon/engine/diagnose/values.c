#include "engine/diagnose/walk.h"

/* The noise that a changed selection leaves, at least. */
#define FLIP_NOISE 0.05F
/* Some weights drift this many times as far as the median one. */
#define DRIFT_SPREAD 3

static void note_flip(struct walk *walk, const struct hearing *hearing, struct level *level)
{
    level->noise = MAX(level->noise, FLIP_NOISE);
    level->jump = MAX(level->jump, 1.5F * FLIP_NOISE);
    level->may_flip = true;
    if (walk->judgement->first_flip == NO_INDEX && !level->is_spoiled)
        walk->judgement->first_flip = hearing->index;
}

static bool differs_at_all(const struct value_pair *reading)
{
    return reading->golden && (reading->error > 0 || reading->gap == GAP_COUNT || reading->bits_differ);
}

static void hear_integer_input(struct walk *walk, struct hearing *hearing, uint32_t index, struct level inflow)
{
    const struct value_pair *reading = &walk->trace->readings[index];
    struct level *level = &walk->levels[index];

    walk->judgement->data_count += reading->gap != GAP_UNKNOWN && !walk->has_selected;
    if (inflow.may_flip)
        *level = (struct level){.noise = inflow.noise, .is_spoiled = inflow.is_spoiled, .may_flip = true};
    if (!differs_at_all(reading))
        return;
    level->is_spoiled = inflow.is_spoiled;
    if (inflow.may_flip || walk->judgement->first_flip != NO_INDEX || reading->healthy_error > 0) {
        note_flip(walk, hearing, level);
    } else {
        level->error = level->norm_error = 1;
        hearing_offer_certain(walk, hearing, CAUSE_DATA, index, &inflow);
    }
}

/* Updates follow the sign of a gradient more than its size, so their noise does not shrink with a weight's own. */
static struct assessment assess_updated(struct walk *walk, const struct value_pair *reading)
{
    double top = MAX(profile_top(&reading->t), profile_top(&reading->g));
    double typical = walk->weight_count ? exp(walk->weight_logs / (double)walk->weight_count) : 1;
    float share = top < typical && reading->gap == GAP_MEASURED ? (float)(top / typical) : 1;
    float floor = MAX(DRIFT_PER_UPDATE, DRIFT_SPREAD * walk->judgement->drift.typical) / MAX(share, 1e-6F);
    float error = reading->error * share;

    floor = MAX(floor, reading->healthy_error);
    return (struct assessment){reading->error / floor / 6, reading->error, floor, reading->seen_in,
                               .level = {error, reading->norm_error * share, reading->peak_error * share,
                                         .noise = reading->is_exact ? error : MIN(4 * error, 1)}};
}

static void hear_parameter(struct walk *walk, struct hearing *hearing, uint32_t index)
{
    const struct value_pair *reading = &walk->trace->readings[index];
    double top = profile_top(&reading->g);

    if (!reading->golden || reading->gap == GAP_UNKNOWN)
        return;
    if (top > 0 && top < INFINITY && (reading->target->form->shape.dims >= 2)) {
        walk->weight_logs += log(top);
        walk->weight_count++;
    }
    struct assessment assessment = walk->judgement->drift.is_updated ? assess_updated(walk, reading)
                                                                     : noise_assess_conversion(&walk->ambient, reading);
    walk->judgement->parameter_count++;
    walk->levels[index] = assessment.level;
    if (reading->gap == GAP_COUNT || reading->gap == GAP_NONFINITE)
        hearing_offer_certain(walk, hearing, CAUSE_PARAMETER, index, &assessment.level);
    else if (assessment.excess > 1)
        hearing_offer(hearing, CAUSE_PARAMETER, index, &assessment);
    else if (reading->bits_differ && walk->judgement->compares_bits)
        hearing_offer_certain(walk, hearing, CAUSE_CHECKSUM, index, &assessment.level);
}

/* The dumper takes checksums on another thread, while the call may already be changing the tensor. */
static bool is_overwritten(const struct walk *walk, uint32_t index)
{
    uint32_t call = walk->flow->links[index].call;
    struct str api = walk->trace->calls[call].target->callee->label;

    return !reading_is_output(&walk->trace->readings[index]) && walk->trace->readings[index].t.has_extremes &&
           (walk->flow->kinds[call] == KIND_COMMUNICATE || str_contains(api, STR(".__i")) ||
            (str_ends_with(api, STR("_")) && !str_ends_with(api, STR("__"))));
}

bool walk_is_repeat(const struct walk *walk, uint32_t index)
{
    const struct link *link = &walk->flow->links[index];
    const struct value_pair *reading = &walk->trace->readings[index];

    if (link->source == NO_INDEX || link->is_part)
        return false;
    const struct value_pair *source = &walk->trace->readings[link->source];
    /* Elements show what statistics cannot, such as a permutation. */
    return readings_repeat(reading, source) && (source->golden || !reading->golden) &&
           (reading->bits_differ <= source->bits_differ || is_overwritten(walk, index)) &&
           reading->error <= 2 * source->error + walk->ambient.roundoff;
}

/* Without APIs no selection is on record, and only a few rows more or fewer in a module's input tell of one. */
static bool looks_routed(const struct walk *walk, const struct hearing *hearing, enum cause cause,
                         const struct value_pair *reading)
{
    struct str shape = reading->target->form->shape_label, golden_shape = reading->golden->form->shape_label;
    size_t comma = str_find(shape, STR(",")), golden_comma = str_find(golden_shape, STR(","));

    return !walk->flow->has_apis && cause == CAUSE_INPUT && hearing->index > 0 && comma != STR_NOT_FOUND &&
           golden_comma != STR_NOT_FOUND && str_equal(str_skip(shape, comma), str_skip(golden_shape, golden_comma)) &&
           MAX(reading->t.count, reading->g.count) / 2 < MIN(reading->t.count, reading->g.count);
}

static void hear_floats(struct walk *walk, struct hearing *hearing, enum cause cause, uint32_t index,
                        const struct inflow *inflow, const struct assessment *assessment)
{
    const struct value_pair *reading = &walk->trace->readings[index];
    struct level *level = &walk->levels[index];

    *level = assessment->level;
    if (!reading->golden || reading->gap == GAP_UNKNOWN ||
        (cause == CAUSE_OUTPUT && hearing->counts_differ && !level->may_flip))
        return;
    if (reading->gap == GAP_NONFINITE && inflow->level.error < 1) {
        hearing_offer_certain(walk, hearing, CAUSE_NONFINITE, index, level);
        if (hearing->charge.reading == index && inflow->level.extra && !level->is_spoiled)
            charge_move_to_extra_calls(walk, &hearing->charge, inflow->level.extra - 1);
    } else if (reading->gap == GAP_COUNT && !level->may_flip && walk->judgement->first_flip == NO_INDEX &&
               !looks_routed(walk, hearing, cause, reading)) {
        /* Code that is written another way may lay its inputs out another way. */
        if (cause == CAUSE_OUTPUT || !(hearing->call->absent_count || inflow->level.extra || reading->is_mask))
            hearing_offer_certain(walk, hearing, CAUSE_SHAPE, index, level);
    } else {
        if (reading->gap == GAP_COUNT)
            note_flip(walk, hearing, level);
        hearing_offer_traced(walk, hearing, cause, index, &inflow->level, assessment);
        if (reading->bits_differ && walk->judgement->compares_bits && !hearing->bits_differ && !level->is_spoiled &&
            reading->healthy_error <= 0)
            hearing_offer_certain(walk, hearing, CAUSE_CHECKSUM, index, level);
    }
}

/* Buffers, and weights that no module lists, drift with each update too. */
static bool may_be_state(const struct walk *walk, const struct hearing *hearing, uint32_t index)
{
    const struct link *link = &walk->flow->links[index];
    const struct value_pair *reading = &walk->trace->readings[index];

    return walk->judgement->drift.is_updated && hearing->call->target->phase == PHASE_FORWARD &&
           reading->gap == GAP_MEASURED && (link->source == NO_INDEX || link->is_part) && !link->is_arrival &&
           (reading->target->form->requires_grad == GRAD_TRUE || !(reading->target->form->shape.dims >= 2));
}

void hear_input(struct walk *walk, struct hearing *hearing, uint32_t index, size_t ordinal)
{
    const struct value_pair *reading = &walk->trace->readings[index];
    const struct link *link = &walk->flow->links[index];
    struct level *level = &walk->levels[index];

    if (walk_is_repeat(walk, index)) {
        *level = walk->levels[link->source];
    } else if (flow_may_hold_garbage(walk->flow, index)) {
        if (hearing->kind != KIND_OVERWRITE || !str_contains(hearing->call->target->callee->label, STR("setitem")))
            return;
        *level = (struct level){reading->error, reading->norm_error, reading->peak_error, .noise = 0};
    } else if (link->is_parameter && reading->content == CONTENT_FLOATS) {
        hear_parameter(walk, hearing, index);
    } else {
        struct inflow inflow = inflow_of_input(walk, hearing->call, index, ordinal);

        if (reading->content == CONTENT_INTEGERS) {
            hear_integer_input(walk, hearing, index, inflow.level);
        } else {
            struct assessment assessment = noise_assess(&walk->ambient, &inflow, reading);
            if (assessment.excess > DOUBT_EXCESS && may_be_state(walk, hearing, index))
                assessment = assess_updated(walk, reading);
            weigh_detour(walk, index, &assessment);
            hear_floats(walk, hearing, CAUSE_INPUT, index, &inflow, &assessment);
            level->extra = reading->golden ? 0 : inflow.level.extra;
        }
    }
    hearing->counts_differ |= reading->gap == GAP_COUNT;
    hearing->bits_differ |= walk->trace->readings[walk_is_repeat(walk, index) ? link->source : index].bits_differ;
    level_merge(&hearing->inputs, level, 1);
    /* A small weight's drift counts for little in a layer, and in full where the call works on that weight alone. */
    const struct value_pair *result =
        walk->judgement->drift.is_updated ? call_floats(walk->trace, hearing->call, true, 0) : NULL;
    if (result && reading->content == CONTENT_FLOATS && result->t.count == reading->t.count)
        level_merge(&hearing->inputs,
                    &(struct level){reading->error, reading->norm_error, reading->peak_error, .noise = 0}, 1);
    if (level->extra && (!hearing->inputs.extra || level->extra < hearing->inputs.extra))
        hearing->inputs.extra = level->extra;
}

/* Masks and counts that are held in floats are as exact as integers. */
static bool selects_by_floats(const struct walk *walk, const struct hearing *hearing)
{
    const struct value_pair *input = call_floats(walk->trace, hearing->call, false, 0);

    if (!input || hearing->kind == KIND_TEST || hearing->kind == KIND_COMMUNICATE || hearing->kind == KIND_MODULE)
        return false;
    const struct profile *profile = reading_reference(input);
    return input->error > 0 || hearing->kind == KIND_SELECT || profile->max != floor(profile->max) ||
           profile->min != floor(profile->min);
}

static void hear_integer_output(struct walk *walk, struct hearing *hearing, uint32_t index)
{
    const struct value_pair *reading = &walk->trace->readings[index];
    struct level *level = &walk->levels[index], inflow = hearing->inputs;

    if (hearing->kind == KIND_MODULE)
        ambient_merge_recent(&walk->ambient, &inflow, 0);
    *level = (struct level){.is_spoiled = inflow.is_spoiled, .may_flip = inflow.may_flip};
    if (selects_by_floats(walk, hearing)) {
        const struct level *scores =
            &walk->levels[call_floats(walk->trace, hearing->call, false, 0) - walk->trace->readings];
        walk->has_selected = level->may_flip = true;
        level->noise = sqrtf(MAX(MAX(scores->error, walk->ambient.error), walk->ambient.roundoff)) / 2;
    } else if (level->may_flip) {
        level->noise = inflow.noise;
    }
    if (!differs_at_all(reading)) {
        level->noise = reading->is_exact ? 0 : level->noise;
    } else if (level->may_flip || (hearing->kind == KIND_COMMUNICATE && walk->has_selected) ||
               reading->healthy_error > 0) {
        note_flip(walk, hearing, level);
    } else {
        level->error = level->norm_error = 1;
        if (inflow.error < 1 && !hearing->counts_differ)
            hearing_offer_certain(walk, hearing, reading->gap == GAP_COUNT ? CAUSE_SHAPE : CAUSE_OUTPUT, index,
                                  &inflow);
    }
    ambient_add_recent(
        &walk->ambient,
        &(struct level){
            .noise = level->noise, .jump = level->jump, .is_spoiled = level->is_spoiled, .may_flip = level->may_flip},
        INFINITY);
}

/* An API's backward op records its last autograd node, and another layout or device may end in another node. */
static bool shows_another_node(const struct call_pair *call, const struct value_pair *output)
{
    return call->golden && call->target->phase == PHASE_BACKWARD && !call_is_module(call->target) &&
           (output->gap == GAP_COUNT || call->target->value_count != call->golden->value_count);
}

static void hear_new_floats(struct walk *walk, struct hearing *hearing, uint32_t index, size_t ordinal)
{
    const struct value_pair *reading = &walk->trace->readings[index];
    const struct link *link = &walk->flow->links[index];
    struct inflow inflow = inflow_of_output(walk, hearing->call, &hearing->inputs, index, ordinal);

    if (shows_another_node(hearing->call, reading) && walk->judgement->first_flip == NO_INDEX) {
        walk->levels[index] = inflow.level;
        return;
    }
    inflow.level.extra =
        call_is_module(hearing->call->target) && link->source != NO_INDEX ? walk->levels[link->source].extra : 0;
    struct assessment assessment = noise_assess(&walk->ambient, &inflow, reading);
    hear_floats(walk, hearing, CAUSE_OUTPUT, index, &inflow, &assessment);
    hearing->ruling.noise = MAX(hearing->ruling.noise, assessment.floor);
    /* An optimizer's calls are all but blind, and say nothing of how well the model was judged. */
    bool is_optimizer = walk->has_gone_backward && hearing->call->target->phase == PHASE_FORWARD &&
                        walk->flow->backward[hearing->index] == NO_INDEX;
    if (reading->gap == GAP_MEASURED && reading->t.has_extremes && !inflow.level.is_spoiled && !is_optimizer) {
        double bin = -log2f(assessment.scale_threshold) * BINS_PER_OCTAVE;
        walk->thresholds[bin > 0 ? (size_t)MIN(bin, THRESHOLD_BINS - 1) : 0]++;
    }
}

void hear_output(struct walk *walk, struct hearing *hearing, uint32_t index, size_t ordinal)
{
    const struct value_pair *reading = &walk->trace->readings[index];

    if (hearing->kind == KIND_UNINITIALISED)
        return;
    /* Integers share their extremes by chance: every mask has 0 and 1. */
    if (walk_is_repeat(walk, index) && (reading->content == CONTENT_FLOATS || call_is_module(hearing->call->target))) {
        walk->levels[index] = walk->levels[walk->flow->links[index].source];
        hearing->ruling.noise =
            MAX(hearing->ruling.noise,
                walk->judgement->rulings[walk->flow->links[walk->flow->links[index].source].call].noise);
    } else if (reading->content == CONTENT_INTEGERS) {
        hear_integer_output(walk, hearing, index);
    } else {
        hear_new_floats(walk, hearing, index, ordinal);
    }
    if (!hearing->call->golden && !walk_is_repeat(walk, index))
        walk->levels[index].extra = hearing->inputs.extra ? hearing->inputs.extra : hearing->index + 1;
    if (reading->golden)
        hearing->ruling.error = MAX(hearing->ruling.error, walk->levels[index].error);
}
