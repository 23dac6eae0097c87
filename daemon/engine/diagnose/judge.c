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

/* Whether the call's best charge is one that its kind of call can answer for. */
static bool stands(const struct walk *walk, const struct hearing *hearing)
{
    const struct charge *charge = &hearing->charge;
    const struct call_pair *call = hearing->call;

    if (call->target->phase == PHASE_BACKWARD && call->forward != NO_INDEX && !call_is_module(call->target) &&
        (walk->judgement->rulings[call->forward].standing == STANDING_UNMATCHED ||
         (call->is_rewritten && !reading_is_output(&walk->trace->readings[charge->reading]))))
        return false;
    /* A module is listed after its calls. What none of them took, and left no trace in its result, was not used. */
    if (walk->flow->has_apis && call_is_module(call->target) && call->target->phase == PHASE_FORWARD &&
        charge->call == hearing->index && charge->cause != CAUSE_PARAMETER &&
        !reading_is_output(&walk->trace->readings[charge->reading]))
        return hearing->ruling.error > INHERITED_MARGIN * walk->calm;
    return true;
}

/* Passes the outcome on to the call's tensors, and those to the ambient noise. */
static void settle_values(struct walk *walk, struct hearing *hearing, bool spoils)
{
    const struct call_pair *call = hearing->call;
    size_t ordinal = 0;

    for (uint32_t i = call->first_reading; i < call->first_reading + call->reading_count; i++) {
        const struct value_pair *reading = &walk->trace->readings[i];
        struct level *level = &walk->levels[i];

        if (reading->content == CONTENT_OTHER)
            continue;
        level->is_spoiled |= spoils && (reading_is_output(reading) || i == hearing->charge.reading);
        const struct charge *doubt = level->doubt ? &walk->doubts.items[level->doubt - 1] : NULL;
        if (doubt && (hearing->index - doubt->call > DOUBT_REACH || level->error < doubt->error / 2))
            level->doubt = 0;
        level_merge(&hearing->outputs, level, 1);
        if (!reading_is_output(reading) || reading->content != CONTENT_FLOATS)
            continue;
        if (is_parameter_gradient(walk, call, i, ordinal++)) {
            remember_gradient(walk, i);
        } else if (!walk_is_repeat(walk, i) && hearing->kind != KIND_UNINITIALISED) {
            ambient_add_recent(&walk->ambient, level, profile_rms(reading_reference(reading)));
            if (reading->gap == GAP_MEASURED && reading->t.count > 1)
                ambient_add(&walk->ambient, reading);
        }
    }
    walk->call_levels[hearing->index] = hearing->outputs;
}

static void rule(struct walk *walk, struct hearing *hearing)
{
    struct judgement *judgement = walk->judgement;
    struct charge *charge = &hearing->charge;
    struct ruling *ruling = &judgement->rulings[hearing->index];
    bool spoils = false;

    /* A module may have been charged for its calls before its own turn. */
    if (ruling->standing == STANDING_CLEAN)
        *ruling = (struct ruling){hearing->ruling.error, hearing->ruling.noise, 0,
                                  hearing->call->golden ? STANDING_CLEAN : STANDING_UNMATCHED};
    ruling->sent = MAX(hearing->inputs.error, MAX(hearing->inputs.noise, hearing->inputs.jump) / 2);
    if (hearing->bits_differ)
        ruling->sent = MAX(ruling->sent, walk->ambient.roundoff);
    ruling->noise = MAX(ruling->noise, walk->ambient.roundoff / 2);
    if (charge->cause == CAUSE_ARGUMENT)
        charge->error = ruling->error;
    if (charge->excess > 1 && stands(walk, hearing)) {
        spoils = walk_charge(walk, *charge);
    } else if (charge->excess <= 1 && charge->excess >= DOUBT_EXCESS && !charge->follows &&
               hearing->kind != KIND_COMMUNICATE) {
        raise_doubt(walk, hearing);
    }
    if (call_is_module(hearing->call->target) && hearing->call->golden && !spoils)
        withdraw_guesses(walk, hearing);
    settle_values(walk, hearing, spoils);
    if (ruling->standing == STANDING_CLEAN && hearing->outputs.is_spoiled &&
        (ruling->error > INHERITED_MARGIN * walk->calm || (hearing->bits_differ && judgement->compares_bits))) {
        ruling->standing = STANDING_INHERITS;
        ruling->noise = walk->calm;
    }
    if (!hearing->outputs.is_spoiled && !walk->cause_count)
        walk->calm = MAX(walk->ambient.error, walk->ambient.roundoff / 2);
}

static void hear_arguments(const struct walk *walk, struct hearing *hearing)
{
    struct argument_slack slack = {8 * MAX(walk->ambient.roundoff, walk->ambient.error), walk->has_selected,
                                   walk->judgement->first_flip != NO_INDEX};
    const struct value_pair *argument = call_differing_argument(walk->flow, hearing->call, slack);

    if (argument)
        hearing_offer_certain(walk, hearing, CAUSE_ARGUMENT, (uint32_t)(argument - walk->trace->readings),
                              &hearing->inputs);
}

static void hear(struct walk *walk, uint32_t index)
{
    const struct call_pair *call = &walk->trace->calls[index];
    const struct value_pair *readings = walk->trace->readings;
    struct hearing hearing = {.index = index, .call = call, .kind = walk->flow->kinds[index]};
    uint32_t i = call->first_reading, end = i + call->reading_count;
    size_t ordinal = 0;

    for (uint32_t k = i; k < end; k++)
        ambient_see_dtypes(&walk->ambient, &readings[k]);
    walk->calm = MAX(walk->calm, walk->ambient.roundoff / 2);
    walk->has_gone_backward |= call->target->phase == PHASE_BACKWARD;
    for (; i < end && !reading_is_output(&readings[i]); i++) {
        if (readings[i].content != CONTENT_OTHER)
            hear_input(walk, &hearing, i, ordinal);
        ordinal += readings[i].content == CONTENT_FLOATS;
    }
    if (call->golden)
        hear_arguments(walk, &hearing);
    for (ordinal = 0; i < end; i++) {
        if (readings[i].content != CONTENT_OTHER)
            hear_output(walk, &hearing, i, ordinal);
        ordinal += readings[i].content == CONTENT_FLOATS;
    }
    rule(walk, &hearing);
    if (call->target->phase == PHASE_FORWARD)
        walk->forward_recent_count = walk->ambient.recent_count;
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

    for (const struct value_pair *reading = trace->readings;
         has_checksums && reading < trace->readings + trace->reading_count; reading++)
        if (reading->golden && reading->t.roundoff != reading->g.roundoff)
            return false;
    return has_checksums;
}

static int compare_starts(const void *left, const void *right)
{
    const struct charge *a = left, *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return a->cause != b->cause ? (int)a->cause - (int)b->cause : COMPARE(a->reading, b->reading);
}

struct judgement trace_judge(struct arena *arena, const struct trace *trace, const struct judge_options *options)
{
    struct judgement judgement = {.trace = trace,
                                  .flow = flow_find(arena, trace),
                                  .rulings = ARENA_ARRAY(arena, struct ruling, trace->call_count + 1),
                                  .options = *options,
                                  .compares_bits = compares_bits(trace),
                                  .first_flip = NO_INDEX};
    struct walk walk = {.arena = arena,
                        .trace = trace,
                        .flow = &judgement.flow,
                        .judgement = &judgement,
                        .levels = ARENA_ARRAY(arena, struct level, trace->reading_count + 1),
                        .call_levels = ARENA_ARRAY(arena, struct level, trace->call_count + 1)};

    map_init(&walk.gradients, arena, 0);
    judgement.ends = ends_measure(&judgement.flow);
    judgement.drift = weight_drift_measure(&judgement.flow, options->follows_a_step);
    walk.ambient.roundoff = judgement.drift.is_updated ? ROUNDOFF_AFTER_UPDATES : 0;
    /* Updated weights hold the noise of the whole of an earlier step. */
    for (uint32_t i = 0; judgement.drift.is_updated && i < trace->reading_count; i++)
        ambient_see_dtypes(&walk.ambient, &trace->readings[i]);
    for (uint32_t i = 0; i < trace->call_count; i++)
        hear(&walk, i);
    charge_biases(&walk);
    charge_precision(&walk);
    judgement.sensitivity = sensitivity_of(&walk);
    judgement.charges = ARENA_ARRAY(arena, struct charge, walk.charges.count + 1);
    for (size_t i = 0; i < walk.charges.count; i++)
        if (!walk.charges.items[i].is_withdrawn)
            judgement.charges[judgement.charge_count++] = walk.charges.items[i];
    qsort(judgement.charges, judgement.charge_count, sizeof *judgement.charges, compare_starts);
    free(walk.charges.items);
    free(walk.doubts.items);
    if (!walk.cause_count && judgement.ends.nonfinite_uncompared)
        charge_nonfinite(arena, &judgement);
    return judgement;
}
