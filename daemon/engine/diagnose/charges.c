#include "engine/diagnose/accept.h"
#include "engine/diagnose/walk.h"

/* An error this near its threshold takes the blame for a later one even where no dataflow between them is known. */
#define DOUBT_EXCESS_GRAVE 0.85F
/* How many calls back a module's clean result can clear a charge. */
enum { GUESS_REACH = 256 };

const char *cause_name(enum cause cause)
{
    static const char *const names[CAUSE_COUNT] = {"data",   "parameter", "argument", "input",
                                                   "output", "nonfinite", "shape",    "extra_call",
                                                   "bias",   "precision", "checksum", "replica"};

    return names[cause];
}

/* Inputs are heard first and explain the outputs, so the first charge that stands is kept. */
void hearing_offer(struct hearing *hearing, enum cause cause, uint32_t reading, const struct assessment *assessment)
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

void hearing_offer_certain(const struct walk *walk, struct hearing *hearing, enum cause cause, uint32_t reading,
                           const struct level *inflow)
{
    const struct value_pair *evidence = &walk->trace->readings[reading];

    hearing_offer(hearing, cause, reading,
                  &(struct assessment){INFINITY, evidence->error, walk->ambient.roundoff / 2, evidence->seen_in,
                                       .level = *inflow});
}

static const struct charge *doubt_behind(const struct walk *walk, const struct hearing *hearing,
                                         const struct level *inflow)
{
    const struct charge *doubts = walk->doubts.items, *found = NULL;

    if (!doubts)
        return NULL;
    if (inflow->doubt && hearing->index - doubts[inflow->doubt - 1].call <= DOUBT_REACH)
        found = &doubts[inflow->doubt - 1];
    for (size_t i = walk->doubts.count; !walk->cause_count && i-- && hearing->index - doubts[i].call <= DOUBT_REACH;)
        if (doubts[i].excess >= DOUBT_EXCESS_GRAVE && (!found || &doubts[i] < found))
            found = &doubts[i];
    return found;
}

void charge_move_to_extra_calls(const struct walk *walk, struct charge *charge, uint32_t start)
{
    const struct call_pair *calls = walk->trace->calls, *module = call_module(walk->trace, &calls[start]);
    uint32_t last = walk->flow->links[walk->flow->links[charge->reading].source].call;

    charge->cause = CAUSE_EXTRA_CALL;
    charge->call = charge->start = start;
    charge->count = 0;
    for (uint32_t i = start; i <= last && i - start < DOUBT_REACH; i++)
        charge->count += !calls[i].golden && !call_is_module(calls[i].target);
    /* Which of several it was cannot be told. */
    if (charge->count > 1 && module && calls[start].target->phase == PHASE_FORWARD)
        charge->call = (uint32_t)(module - calls);
}

/* A charge moves to the unpaired calls that made the value, or to a near miss just upstream. */
void hearing_offer_traced(const struct walk *walk, struct hearing *hearing, enum cause cause, uint32_t reading,
                          const struct level *inflow, const struct assessment *assessment)
{
    struct charge *charge = &hearing->charge;
    uint32_t loose_end;

    hearing_offer(hearing, cause, reading, assessment);
    if (charge->reading != reading || charge->excess <= 1 || inflow->is_spoiled)
        return;
    const struct charge *doubt = doubt_behind(walk, hearing, inflow);
    if (doubt) {
        *charge = *doubt;
        charge->excess = assessment->excess;
    } else if (inflow->extra) {
        charge_move_to_extra_calls(walk, charge, inflow->extra - 1);
    } else if (cause == CAUSE_INPUT && (loose_end = find_loose_end(walk, reading)) != NO_INDEX) {
        charge->cause = CAUSE_EXTRA_CALL;
        charge->call = charge->start = loose_end;
    }
}

void raise_doubt(struct walk *walk, const struct hearing *hearing)
{
    const struct call_pair *call = hearing->call;
    const struct value_pair *readings = walk->trace->readings;
    uint32_t doubted = hearing->charge.reading;

    VECTOR_PUSH(walk->doubts, hearing->charge);
    for (uint32_t i = call->first_reading; i < call->first_reading + call->reading_count; i++)
        if (!walk->levels[i].doubt && reading_is_output(&readings[i]) &&
            (i == doubted || !reading_is_output(&readings[doubted])))
            walk->levels[i].doubt = (uint32_t)walk->doubts.count;
}

void charge_enter(struct judgement *judgement, struct charge *charge)
{
    const struct call_pair *call = &judgement->trace->calls[charge->call],
                           *module = call_module(judgement->trace, call);
    struct ruling *ruling = &judgement->rulings[charge->call];
    const struct link *link = &judgement->flow.links[charge->reading];

    if (link->call == charge->call && link->is_arrival)
        charge->start = judgement->flow.links[link->source].call;
    charge->is_received = link->call == charge->call && judgement->flow.kinds[charge->start] == KIND_COMMUNICATE &&
                          (link->is_arrival || reading_is_output(&judgement->trace->readings[charge->reading]));
    charge->is_accepted =
        accept_list_excuses(judgement->options.accept, call->target->label,
                            module ? module->target->callee->path : STR(""), charge->cause, charge->error);
    ruling->standing = charge->is_accepted   ? STANDING_ACCEPTED
                       : charge->is_received ? STANDING_RECEIVED
                                             : STANDING_CAUSE;
    ruling->error = MAX(ruling->error, charge->error);
    ruling->noise = charge->noise;
}

bool walk_charge(struct walk *walk, struct charge charge)
{
    charge_enter(walk->judgement, &charge);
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
    const struct call_pair *call = &walk->trace->calls[index];

    walk->call_levels[index].is_spoiled = is_spoiled;
    for (uint32_t i = call->first_reading; i < call->first_reading + call->reading_count; i++)
        walk->levels[i].is_spoiled = is_spoiled;
}

/* Two ways to write a module give unlike steps with a like result, and then the steps were paired in error. */
void withdraw_guesses(struct walk *walk, struct hearing *hearing)
{
    const struct call_pair *calls = walk->trace->calls;
    uint32_t module = hearing->call->target->phase == PHASE_BACKWARD ? hearing->call->forward : hearing->index;
    const struct value_pair *result = call_floats(walk->trace, hearing->call, true, 0);
    bool has_guess = false;

    if (!walk->charges.count || hearing->ruling.error > 2 * walk->calm || !result || result->gap != GAP_MEASURED ||
        module == NO_INDEX)
        return;
    struct charge *end = walk->charges.items + walk->charges.count, *first = end;
    for (; first > walk->charges.items && !first[-1].is_withdrawn && first[-1].cause != CAUSE_PARAMETER &&
           !first[-1].is_accepted && call_module(walk->trace, &calls[first[-1].start]) == &calls[module] &&
           calls[first[-1].start].target->phase == hearing->call->target->phase;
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
