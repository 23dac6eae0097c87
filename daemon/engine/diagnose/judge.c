#include "engine/diagnose/judge.h"

#include <stdlib.h>

#include "engine/diagnose/accept.h"
#include "engine/diagnose/arguments.h"
#include "engine/diagnose/walk.h"

/* An error this near its threshold takes the blame for one that is charged within a few calls downstream. */
#define DOUBT_EXCESS 0.6F
/* One this near does so even where the dataflow between the two is not known. */
#define DOUBT_EXCESS_GRAVE 0.85F
enum { DOUBT_REACH = 16 };
/* How many calls back a module's clean result can clear a charge. */
enum { GUESS_REACH = 256 };
/* A spoiled value shows as inherited at this many times the noise before the cause. */
#define INHERITED_MARGIN 3
/* The noise that a changed selection leaves, at least. */
#define FLIP_NOISE 0.05F
/* What one update may do to a weight, as a share of a typical matrix's largest element. */
#define DRIFT_PER_UPDATE 0.015

/* One call under judgement. */
struct hearing {
    uint32_t index;
    const struct call *call;
    enum kind kind;
    struct level inputs, outputs;
    struct charge charge; /* The best so far; its excess is 0 while there is none. */
    struct ruling ruling;
    bool counts_differ, bits_differ; /* Among its inputs. */
};

const char *cause_name(enum cause cause)
{
    static const char *const names[CAUSE_COUNT] = {"data",   "parameter", "argument", "input",
                                                   "output", "nonfinite", "shape",    "extra_call",
                                                   "bias",   "precision", "checksum", "replica"};

    return names[cause];
}

const char *standing_name(enum standing standing)
{
    static const char *const names[STANDING_COUNT] = {"clean",     "cause",    "inherits",
                                                      "unmatched", "accepted", "received"};

    return names[standing];
}

const struct call *call_module(const struct trace *trace, const struct call *call)
{
    if (!op_is_module(call->target) && call->forward != NO_INDEX)
        call = &trace->calls[call->forward];
    if (op_is_module(call->target))
        return call;
    return call->parent != NO_INDEX && op_is_module(trace->calls[call->parent].target) ? &trace->calls[call->parent]
                                                                                       : NULL;
}

/* Inputs are heard first and explain the outputs, so the first charge that stands is kept. */
static void offer(struct hearing *hearing, enum cause cause, uint32_t reading, const struct assessment *assessment)
{
    struct charge *best = &hearing->charge;

    if (assessment->excess <= best->excess || (best->excess > 1 && cause != best->cause))
        return;
    *best = (struct charge){.cause = cause,
                            .call = hearing->index,
                            .start = hearing->index,
                            .reading = reading,
                            .error = assessment->error,
                            .noise = assessment->floor,
                            .excess = assessment->excess,
                            .count = 1,
                            .seen_in = assessment->seen_in,
                            .follows = assessment->level.is_spoiled};
}

static void offer_certain(const struct walk *walk, struct hearing *hearing, enum cause cause, uint32_t reading,
                          const struct level *inflow)
{
    const struct reading *evidence = &walk->trace->readings[reading];

    offer(hearing, cause, reading,
          &(struct assessment){INFINITY, evidence->error, walk->ambient.roundoff / 2, evidence->seen_in,
                               .level = *inflow});
}

static const struct charge *doubt_behind(const struct walk *walk, const struct hearing *hearing,
                                         const struct level *inflow)
{
    const struct charge *doubts = walk->doubts.items, *found = inflow->doubt ? &doubts[inflow->doubt - 1] : NULL;

    if (found && hearing->index - found->call > DOUBT_REACH)
        found = NULL;
    for (size_t i = walk->doubts.count; !walk->cause_count && i-- && hearing->index - doubts[i].call <= DOUBT_REACH;)
        if (doubts[i].excess >= DOUBT_EXCESS_GRAVE && (!found || &doubts[i] < found))
            found = &doubts[i];
    return found;
}

/* A charge moves to the unpaired calls that made the value, or to a near miss just upstream. */
static void offer_traced(const struct walk *walk, struct hearing *hearing, enum cause cause, uint32_t reading,
                         const struct level *inflow, const struct assessment *assessment)
{
    struct charge *charge = &hearing->charge;

    offer(hearing, cause, reading, assessment);
    if (charge->reading != reading || charge->excess <= 1 || inflow->is_spoiled)
        return;
    const struct charge *doubt = doubt_behind(walk, hearing, inflow);
    if (doubt) {
        *charge = *doubt;
        charge->excess = assessment->excess;
    } else if (inflow->extra) {
        const struct call *first = &walk->trace->calls[inflow->extra - 1], *module = call_module(walk->trace, first);

        charge->cause = CAUSE_EXTRA_CALL;
        charge->call = charge->start = inflow->extra - 1;
        charge->count = 0;
        uint32_t last = walk->flow->links[walk->flow->links[reading].source].call;
        for (uint32_t i = charge->start; i <= last && i - charge->start < DOUBT_REACH; i++)
            charge->count += !walk->trace->calls[i].golden && !op_is_module(walk->trace->calls[i].target);
        /* Which of several it was cannot be told. */
        if (charge->count > 1 && module && first->target->kind == OP_FORWARD)
            charge->call = (uint32_t)(module - walk->trace->calls);
    }
}

static void note_flip(struct walk *walk, const struct hearing *hearing, struct level *level)
{
    level->noise = MAX(level->noise, FLIP_NOISE);
    level->jump = MAX(level->jump, 1.5F * FLIP_NOISE);
    level->may_flip = true;
    if (walk->judgement->first_flip == NO_INDEX && !level->is_spoiled)
        walk->judgement->first_flip = hearing->index;
}

static bool differs_at_all(const struct reading *reading)
{
    return reading->golden && (reading->error > 0 || reading->gap == GAP_COUNT || reading->bits_differ);
}

static void hear_integer_input(struct walk *walk, struct hearing *hearing, uint32_t index, struct level inflow)
{
    const struct reading *reading = &walk->trace->readings[index];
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
        offer_certain(walk, hearing, CAUSE_DATA, index, &inflow);
    }
}

/* Updates follow the sign of a gradient more than its size, so their noise does not shrink with a weight's own. */
static struct assessment assess_updated(struct walk *walk, const struct reading *reading)
{
    double top = MAX(profile_top(&reading->t), profile_top(&reading->g));
    double typical = walk->weight_count ? exp(walk->weight_logs / (double)walk->weight_count) : 1;
    float share = top < typical && reading->gap == GAP_MEASURED ? (float)(top / typical) : 1;
    float floor = (float)(DRIFT_PER_UPDATE * sqrt((double)walk->options->updates)) / MAX(share, 1e-6F);
    float error = reading->error * share;

    floor = MAX(floor, reading->healthy_error);
    return (struct assessment){reading->error / floor / 6, reading->error, floor, reading->seen_in,
                               .level = {error, reading->norm_error * share, reading->peak_error * share,
                                         .noise = reading->is_exact ? error : MIN(4 * error, 1)}};
}

static void hear_parameter(struct walk *walk, struct hearing *hearing, uint32_t index)
{
    const struct reading *reading = &walk->trace->readings[index];
    double top = profile_top(&reading->g);

    if (!reading->golden || reading->gap == GAP_UNKNOWN)
        return;
    if (top > 0 && top < INFINITY && str_contains(reading->target->form->shape, STR(","))) {
        walk->weight_logs += log(top);
        walk->weight_count++;
    }
    struct assessment assessment =
        walk->options->updates ? assess_updated(walk, reading) : noise_assess_conversion(&walk->ambient, reading);
    walk->judgement->parameter_count++;
    walk->levels[index] = assessment.level;
    if (reading->gap == GAP_COUNT || reading->gap == GAP_NONFINITE)
        offer_certain(walk, hearing, CAUSE_PARAMETER, index, &assessment.level);
    else if (assessment.excess > 1)
        offer(hearing, CAUSE_PARAMETER, index, &assessment);
    else if (reading->bits_differ && walk->judgement->compares_bits)
        offer_certain(walk, hearing, CAUSE_CHECKSUM, index, &assessment.level);
}

/* The dumper takes checksums on another thread, while the call may already be changing the tensor. */
static bool is_overwritten(const struct walk *walk, uint32_t index)
{
    uint32_t call = walk->flow->links[index].call;
    struct str api = walk->trace->calls[call].target->stem;

    return !reading_is_output(&walk->trace->readings[index]) && walk->trace->readings[index].t.has_extremes &&
           (walk->flow->kinds[call] == KIND_COMMUNICATE || str_contains(api, STR(".__i")) ||
            (str_ends_with(api, STR("_")) && !str_ends_with(api, STR("__"))));
}

static bool is_repeat(const struct walk *walk, uint32_t index)
{
    const struct link *link = &walk->flow->links[index];
    const struct reading *reading = &walk->trace->readings[index];

    if (link->source == NO_INDEX || link->is_part)
        return false;
    const struct reading *source = &walk->trace->readings[link->source];
    /* Elements show what statistics cannot, such as a permutation. */
    return readings_repeat(reading, source) && (source->golden || !reading->golden) &&
           (reading->bits_differ <= source->bits_differ || is_overwritten(walk, index)) &&
           reading->error <= 2 * source->error + walk->ambient.roundoff;
}

static void hear_floats(struct walk *walk, struct hearing *hearing, enum cause cause, uint32_t index,
                        const struct inflow *inflow, const struct assessment *assessment)
{
    const struct reading *reading = &walk->trace->readings[index];
    struct level *level = &walk->levels[index];

    *level = assessment->level;
    if (!reading->golden || reading->gap == GAP_UNKNOWN ||
        (cause == CAUSE_OUTPUT && hearing->counts_differ && !level->may_flip))
        return;
    if (reading->gap == GAP_NONFINITE && inflow->level.error < 1) {
        offer_certain(walk, hearing, CAUSE_NONFINITE, index, level);
    } else if (reading->gap == GAP_COUNT && !level->may_flip && walk->judgement->first_flip == NO_INDEX) {
        /* Code that is written another way may lay its inputs out another way. */
        if (cause == CAUSE_OUTPUT || !(hearing->call->absent_count || inflow->level.extra || reading->is_mask))
            offer_certain(walk, hearing, CAUSE_SHAPE, index, level);
    } else {
        if (reading->gap == GAP_COUNT)
            note_flip(walk, hearing, level);
        offer_traced(walk, hearing, cause, index, &inflow->level, assessment);
        if (reading->bits_differ && walk->judgement->compares_bits && !hearing->bits_differ && !level->is_spoiled &&
            reading->healthy_error <= 0)
            offer_certain(walk, hearing, CAUSE_CHECKSUM, index, level);
    }
}

/* Buffers, and weights that no module lists, drift with each update too. */
static bool may_be_state(const struct walk *walk, const struct hearing *hearing, uint32_t index)
{
    const struct link *link = &walk->flow->links[index];
    const struct reading *reading = &walk->trace->readings[index];

    return walk->options->updates && hearing->call->target->kind == OP_FORWARD && reading->gap == GAP_MEASURED &&
           (link->source == NO_INDEX || link->is_part) && !link->is_arrival &&
           (reading->target->form->requires_grad == GRAD_TRUE || !str_contains(reading->target->form->shape, STR(",")));
}

static void hear_input(struct walk *walk, struct hearing *hearing, uint32_t index, size_t ordinal)
{
    const struct reading *reading = &walk->trace->readings[index];
    const struct link *link = &walk->flow->links[index];
    struct level *level = &walk->levels[index];

    if (is_repeat(walk, index)) {
        *level = walk->levels[link->source];
    } else if (flow_may_hold_garbage(walk->flow, index)) {
        if (hearing->kind != KIND_OVERWRITE || !str_contains(hearing->call->target->stem, STR("setitem")))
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
            hear_floats(walk, hearing, CAUSE_INPUT, index, &inflow, &assessment);
            level->extra = reading->golden ? 0 : inflow.level.extra;
        }
    }
    hearing->counts_differ |= reading->gap == GAP_COUNT;
    hearing->bits_differ |= walk->trace->readings[is_repeat(walk, index) ? link->source : index].bits_differ;
    level_merge(&hearing->inputs, level, 1);
    if (level->extra && (!hearing->inputs.extra || level->extra < hearing->inputs.extra))
        hearing->inputs.extra = level->extra;
}

/* Masks and counts that are held in floats are as exact as integers. */
static bool selects_by_floats(const struct walk *walk, const struct hearing *hearing)
{
    const struct reading *input = call_floats(walk->trace, hearing->call, false, 0);

    if (!input || hearing->kind == KIND_TEST || hearing->kind == KIND_COMMUNICATE || hearing->kind == KIND_MODULE)
        return false;
    const struct profile *profile = reading_reference(input);
    return input->error > 0 || hearing->kind == KIND_SELECT || profile->max != floor(profile->max) ||
           profile->min != floor(profile->min);
}

static void hear_integer_output(struct walk *walk, struct hearing *hearing, uint32_t index)
{
    const struct reading *reading = &walk->trace->readings[index];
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
            offer_certain(walk, hearing, reading->gap == GAP_COUNT ? CAUSE_SHAPE : CAUSE_OUTPUT, index, &inflow);
    }
    ambient_add_recent(
        &walk->ambient,
        &(struct level){
            .noise = level->noise, .jump = level->jump, .is_spoiled = level->is_spoiled, .may_flip = level->may_flip},
        INFINITY);
}

/* An API's backward op records its last autograd node, and another layout or device may end in another node. */
static bool shows_another_node(const struct call *call, const struct reading *output)
{
    return call->golden && call->target->kind == OP_BACKWARD && !op_is_module(call->target) &&
           (output->gap == GAP_COUNT || call->target->value_count != call->golden->value_count);
}

static void hear_new_floats(struct walk *walk, struct hearing *hearing, uint32_t index, size_t ordinal)
{
    const struct reading *reading = &walk->trace->readings[index];
    const struct link *link = &walk->flow->links[index];
    struct inflow inflow = inflow_of_output(walk, hearing->call, &hearing->inputs, index, ordinal);

    if (shows_another_node(hearing->call, reading) && walk->judgement->first_flip == NO_INDEX) {
        walk->levels[index] = inflow.level;
        return;
    }
    inflow.level.extra =
        op_is_module(hearing->call->target) && link->source != NO_INDEX ? walk->levels[link->source].extra : 0;
    struct assessment assessment = noise_assess(&walk->ambient, &inflow, reading);
    hear_floats(walk, hearing, CAUSE_OUTPUT, index, &inflow, &assessment);
    hearing->ruling.noise = MAX(hearing->ruling.noise, assessment.floor);
    if (reading->gap == GAP_MEASURED && reading->t.has_extremes && !inflow.level.is_spoiled) {
        double bin = -log2f(assessment.scale_threshold) * BINS_PER_OCTAVE;
        walk->thresholds[bin > 0 ? (size_t)MIN(bin, THRESHOLD_BINS - 1) : 0]++;
    }
}

static void hear_output(struct walk *walk, struct hearing *hearing, uint32_t index, size_t ordinal)
{
    const struct reading *reading = &walk->trace->readings[index];

    if (hearing->kind == KIND_UNINITIALISED)
        return;
    if (is_repeat(walk, index)) {
        walk->levels[index] = walk->levels[walk->flow->links[index].source];
        hearing->ruling.noise =
            MAX(hearing->ruling.noise,
                walk->judgement->rulings[walk->flow->links[walk->flow->links[index].source].call].noise);
    } else if (reading->content == CONTENT_INTEGERS) {
        hear_integer_output(walk, hearing, index);
    } else {
        hear_new_floats(walk, hearing, index, ordinal);
    }
    if (!hearing->call->golden && !is_repeat(walk, index))
        walk->levels[index].extra = hearing->inputs.extra ? hearing->inputs.extra : hearing->index + 1;
    if (reading->golden)
        hearing->ruling.error = MAX(hearing->ruling.error, walk->levels[index].error);
}

void charge_enter(struct judgement *judgement, const struct judge_options *options, struct charge *charge)
{
    const struct call *call = &judgement->trace->calls[charge->call], *module = call_module(judgement->trace, call);
    struct ruling *ruling = &judgement->rulings[charge->call];

    const struct link *link = &judgement->flow.links[charge->reading];
    if (link->call == charge->call && link->is_arrival)
        charge->start = judgement->flow.links[link->source].call;
    charge->is_received = link->call == charge->call && judgement->flow.kinds[charge->start] == KIND_COMMUNICATE &&
                          (link->is_arrival || reading_is_output(&judgement->trace->readings[charge->reading]));
    charge->is_accepted =
        accept_list_excuses(options->accept, call->target->name, module ? module_path(module->target) : STR(""),
                            charge->cause, charge->error);
    ruling->standing = charge->is_accepted   ? STANDING_ACCEPTED
                       : charge->is_received ? STANDING_RECEIVED
                                             : STANDING_CAUSE;
    ruling->error = MAX(ruling->error, charge->error);
    ruling->noise = charge->noise;
}

bool walk_charge(struct walk *walk, struct charge charge)
{
    charge_enter(walk->judgement, walk->options, &charge);
    VECTOR_PUSH(walk->charges, charge);
    walk->cause_count += !charge.is_accepted;
    return !charge.is_accepted;
}

/* Whether the two calls may well be different steps of two ways to compute one thing. */
static bool is_guess(const struct walk *walk, const struct charge *charge)
{
    const struct link *link = &walk->flow->links[charge->reading];

    return walk->trace->calls[charge->start].is_rewritten || charge->cause == CAUSE_SHAPE ||
           (charge->cause == CAUSE_INPUT && link->source != NO_INDEX && !link->is_part && charge->error > 0.3F);
}

static void unspoil(struct walk *walk, uint32_t index, bool is_spoiled)
{
    const struct call *call = &walk->trace->calls[index];

    walk->call_levels[index].is_spoiled = is_spoiled;
    for (uint32_t i = call->first_reading; i < call->first_reading + call->reading_count; i++)
        walk->levels[i].is_spoiled = is_spoiled;
}

/* Two ways to write a module give unlike steps with a like result, and then the steps were paired in error. */
static void withdraw_guesses(struct walk *walk, struct hearing *hearing)
{
    const struct call *calls = walk->trace->calls;
    uint32_t module = hearing->call->target->kind == OP_BACKWARD ? hearing->call->forward : hearing->index;
    struct charge *end = walk->charges.items + walk->charges.count, *first = end;
    bool has_guess = false;
    const struct reading *result = call_floats(walk->trace, hearing->call, true, 0);

    if (hearing->ruling.error > 2 * walk->calm || !result || result->gap != GAP_MEASURED || module == NO_INDEX)
        return;
    for (; first > walk->charges.items && !first[-1].is_withdrawn && first[-1].cause != CAUSE_PARAMETER &&
           !first[-1].is_accepted && call_module(walk->trace, &calls[first[-1].start]) == &calls[module] &&
           calls[first[-1].start].target->kind == hearing->call->target->kind;
         first--)
        has_guess |= is_guess(walk, &first[-1]);
    if (!has_guess || hearing->index - first->start > GUESS_REACH)
        return;
    for (struct charge *charge = first; charge < end; charge++)
        charge->is_withdrawn = true;
    walk->cause_count -= (size_t)(end - first);
    for (uint32_t i = first->start; i <= hearing->index; i++) {
        struct ruling *ruling = &walk->judgement->rulings[i];

        if (ruling->standing == STANDING_CAUSE || ruling->standing == STANDING_INHERITS)
            ruling->standing = i == hearing->index ? STANDING_CLEAN : STANDING_UNMATCHED;
        unspoil(walk, i, first->follows);
    }
    for (size_t i = 0; i < RECENT_LEVELS; i++)
        walk->ambient.recent[i].is_spoiled = first->follows;
}

/* Whether the call's best charge is one that its kind of call can answer for. */
static bool stands(const struct walk *walk, const struct hearing *hearing)
{
    const struct charge *charge = &hearing->charge;
    const struct call *call = hearing->call;

    if (call->target->kind == OP_BACKWARD && call->forward != NO_INDEX && !op_is_module(call->target) &&
        (walk->judgement->rulings[call->forward].standing == STANDING_UNMATCHED ||
         (call->is_rewritten && !reading_is_output(&walk->trace->readings[charge->reading]))))
        return false;
    /* A module is listed after its calls. What none of them took, and left no trace in its result, was not used. */
    if (walk->flow->has_apis && op_is_module(call->target) && call->target->kind == OP_FORWARD &&
        charge->call == hearing->index && charge->cause != CAUSE_PARAMETER &&
        !reading_is_output(&walk->trace->readings[charge->reading]))
        return hearing->ruling.error > INHERITED_MARGIN * walk->calm;
    return true;
}

/* Passes the outcome on to the call's tensors, and those to the ambient noise. */
static void settle_values(struct walk *walk, struct hearing *hearing, bool spoils)
{
    const struct call *call = hearing->call;
    size_t ordinal = 0;

    for (uint32_t i = call->first_reading; i < call->first_reading + call->reading_count; i++) {
        const struct reading *reading = &walk->trace->readings[i];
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
        } else if (!is_repeat(walk, i) && hearing->kind != KIND_UNINITIALISED) {
            ambient_add_recent(&walk->ambient, level, profile_rms(reading_reference(reading)));
            if (reading->gap == GAP_MEASURED && reading->t.count > 1)
                ambient_add(&walk->ambient, reading);
        }
    }
    walk->call_levels[hearing->index] = hearing->outputs;
}

static void raise_doubt(struct walk *walk, const struct hearing *hearing)
{
    const struct call *call = hearing->call;
    const struct reading *readings = walk->trace->readings;
    uint32_t doubted = hearing->charge.reading;

    VECTOR_PUSH(walk->doubts, hearing->charge);
    for (uint32_t i = call->first_reading; i < call->first_reading + call->reading_count; i++)
        if (!walk->levels[i].doubt && reading_is_output(&readings[i]) &&
            (i == doubted || !reading_is_output(&readings[doubted])))
            walk->levels[i].doubt = (uint32_t)walk->doubts.count;
}

static void rule(struct walk *walk, struct hearing *hearing)
{
    struct judgement *judgement = walk->judgement;
    struct charge *charge = &hearing->charge;
    struct ruling *ruling = &judgement->rulings[hearing->index];
    bool spoils = false;

    *ruling = hearing->ruling;
    ruling->standing = hearing->call->golden ? STANDING_CLEAN : STANDING_UNMATCHED;
    ruling->sent = MAX(hearing->inputs.error, MAX(hearing->inputs.noise, hearing->inputs.jump) / 2);
    if (hearing->bits_differ)
        ruling->sent = MAX(ruling->sent, walk->ambient.roundoff);
    ruling->noise = MAX(ruling->noise, walk->ambient.roundoff / 2);
    if (charge->excess > 1 && stands(walk, hearing)) {
        spoils = walk_charge(walk, *charge);
    } else if (charge->excess <= 1 && !charge->follows && hearing->kind != KIND_COMMUNICATE) {
        if (charge->excess >= DOUBT_EXCESS)
            raise_doubt(walk, hearing);
        if (charge->excess > judgement->closest) {
            judgement->closest = charge->excess;
            judgement->closest_call = hearing->index;
        }
    }
    if (op_is_module(hearing->call->target) && hearing->call->golden && !spoils)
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
    const struct reading *argument = call_differing_argument(walk->flow, hearing->call, slack);

    if (argument)
        offer_certain(walk, hearing, CAUSE_ARGUMENT, (uint32_t)(argument - walk->trace->readings), &hearing->inputs);
}

static void hear(struct walk *walk, uint32_t index)
{
    const struct call *call = &walk->trace->calls[index];
    const struct reading *readings = walk->trace->readings;
    struct hearing hearing = {.index = index, .call = call, .kind = walk->flow->kinds[index]};
    uint32_t i = call->first_reading, end = i + call->reading_count;
    size_t ordinal = 0;

    for (uint32_t k = i; k < end; k++)
        ambient_see_dtypes(&walk->ambient, &readings[k]);
    walk->calm = MAX(walk->calm, walk->ambient.roundoff / 2);
    walk->has_gone_backward |= call->target->kind == OP_BACKWARD;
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

    for (const struct reading *reading = trace->readings;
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
    return a->cause != b->cause ? (int)a->cause - (int)b->cause : (a->reading > b->reading) - (a->reading < b->reading);
}

struct judgement trace_judge(struct arena *arena, const struct trace *trace, const struct judge_options *options)
{
    struct judgement judgement = {.trace = trace,
                                  .flow = flow_find(arena, trace),
                                  .rulings = ARENA_ARRAY(arena, struct ruling, trace->call_count + 1),
                                  .compares_bits = compares_bits(trace),
                                  .closest_call = NO_INDEX,
                                  .first_flip = NO_INDEX};
    struct walk walk = {.arena = arena,
                        .trace = trace,
                        .flow = &judgement.flow,
                        .options = options,
                        .judgement = &judgement,
                        .levels = ARENA_ARRAY(arena, struct level, trace->reading_count + 1),
                        .call_levels = ARENA_ARRAY(arena, struct level, trace->call_count + 1)};

    map_init(&walk.gradients, arena, 0);
    /* Updated weights hold the noise of the whole of an earlier step. */
    for (uint32_t i = 0; options->updates && i < trace->reading_count; i++)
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
    return judgement;
}
