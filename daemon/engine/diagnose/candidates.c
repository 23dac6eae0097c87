#include "engine/diagnose/accept.h"
#include "engine/diagnose/walk.h"

/* An error this near its threshold takes the blame for a later one even where no dataflow between them is known. */
#define NEAR_MISS_EXCESS_CLOSE 0.85F
/* How many calls back a module's clean result can clear a candidate. */
enum { GUESS_REACH = 256 };

const char *cause_name(enum cause cause)
{
    static const char *const names[CAUSE_COUNT] = {"data",   "parameter", "argument", "input",
                                                   "output", "nonfinite", "shape",    "extra_call",
                                                   "bias",   "precision", "checksum", "replica"};

    return names[cause];
}

/* Inputs are checked first and explain the outputs, so the first candidate that stands is kept. */
void propose(struct call_check *check, enum cause cause, uint32_t value, const struct assessment *assessment)
{
    struct candidate *best = &check->candidate;

    if (assessment->excess <= best->excess || (best->excess > 1 && cause != best->cause))
        return;
    *best = (struct candidate){.cause = cause,
                               .call = check->index,
                               .start = check->index,
                               .value = value,
                               .error = assessment->error,
                               .noise = assessment->floor,
                               .excess = assessment->excess,
                               .count = 1,
                               .seen_in = assessment->seen_in,
                               .follows = assessment->estimate.is_spoiled};
}

void propose_certain(const struct walk *walk, struct call_check *check, enum cause cause, uint32_t value,
                     const struct estimate *inherited)
{
    const struct value_pair *evidence = &walk->trace->values[value];

    propose(check, cause, value,
            &(struct assessment){INFINITY, evidence->error, walk->background.roundoff / 2, evidence->seen_in,
                                 .estimate = *inherited});
}

static const struct candidate *near_miss_behind(const struct walk *walk, const struct call_check *check,
                                                const struct estimate *inherited)
{
    const struct candidate *near_misses = walk->near_misses.items, *found = NULL;

    if (!near_misses)
        return NULL;
    if (inherited->near_miss && check->index - near_misses[inherited->near_miss - 1].call <= NEAR_MISS_REACH)
        found = &near_misses[inherited->near_miss - 1];
    for (size_t i = walk->near_misses.count;
         !walk->cause_count && i-- && check->index - near_misses[i].call <= NEAR_MISS_REACH;)
        if (near_misses[i].excess >= NEAR_MISS_EXCESS_CLOSE && (!found || &near_misses[i] < found))
            found = &near_misses[i];
    return found;
}

void move_to_extra_calls(const struct walk *walk, struct candidate *candidate, uint32_t start)
{
    const struct call_pair *calls = walk->trace->calls, *module = call_module(walk->trace, &calls[start]);
    uint32_t last = walk->flow->links[walk->flow->links[candidate->value].source].call;

    candidate->cause = CAUSE_EXTRA_CALL;
    candidate->call = candidate->start = start;
    candidate->count = 0;
    for (uint32_t i = start; i <= last && i - start < NEAR_MISS_REACH; i++)
        candidate->count += !calls[i].golden && !call_is_module(calls[i].target);
    /* Which of several it was cannot be told. */
    if (candidate->count > 1 && module && calls[start].target->phase == PHASE_FORWARD)
        candidate->call = (uint32_t)(module - calls);
}

/* A candidate moves to the unpaired calls that made the value, or to a near miss just upstream. */
void propose_traced(const struct walk *walk, struct call_check *check, enum cause cause, uint32_t value,
                    const struct estimate *inherited, const struct assessment *assessment)
{
    struct candidate *candidate = &check->candidate;
    uint32_t loose_end;

    propose(check, cause, value, assessment);
    if (candidate->value != value || candidate->excess <= 1 || inherited->is_spoiled)
        return;
    const struct candidate *near_miss = near_miss_behind(walk, check, inherited);
    if (near_miss) {
        *candidate = *near_miss;
        candidate->excess = assessment->excess;
    } else if (inherited->extra) {
        move_to_extra_calls(walk, candidate, inherited->extra - 1);
    } else if (cause == CAUSE_INPUT && (loose_end = find_loose_end(walk, value)) != NO_INDEX) {
        candidate->cause = CAUSE_EXTRA_CALL;
        candidate->call = candidate->start = loose_end;
    }
}

void add_near_miss(struct walk *walk, const struct call_check *check)
{
    const struct call_pair *call = check->call;
    const struct value_pair *values = walk->trace->values;
    uint32_t missed = check->candidate.value;

    VECTOR_PUSH(walk->near_misses, check->candidate);
    for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++)
        if (!walk->estimates[i].near_miss && value_is_output(&values[i]) &&
            (i == missed || !value_is_output(&values[missed])))
            walk->estimates[i].near_miss = (uint32_t)walk->near_misses.count;
}

void candidate_enter(struct judgement *judgement, struct candidate *candidate)
{
    const struct call_pair *call = &judgement->trace->calls[candidate->call],
                           *module = call_module(judgement->trace, call);
    struct outcome *outcome = &judgement->outcomes[candidate->call];
    const struct link *link = &judgement->flow.links[candidate->value];

    if (link->call == candidate->call && link->is_arrival)
        candidate->start = judgement->flow.links[link->source].call;
    candidate->is_received = link->call == candidate->call && flow_op(&judgement->flow, candidate->start)->exchange &&
                             (link->is_arrival || value_is_output(&judgement->trace->values[candidate->value]));
    candidate->is_accepted =
        accept_list_excuses(judgement->options.accept, call->target->label,
                            module ? module->target->callee->path : STR(""), candidate->cause, candidate->error);
    outcome->status = candidate->is_accepted ? CALL_ACCEPTED : candidate->is_received ? CALL_RECEIVED : CALL_CAUSE;
    outcome->error = MAX(outcome->error, candidate->error);
    outcome->noise = candidate->noise;
}

bool add_candidate(struct walk *walk, struct candidate candidate)
{
    candidate_enter(walk->judgement, &candidate);
    VECTOR_PUSH(walk->candidates, candidate);
    walk->cause_count += !candidate.is_accepted;
    return !candidate.is_accepted;
}

/* Whether the two calls may well be different steps of two ways to compute one thing. */
static bool is_guess(const struct walk *walk, const struct candidate *candidate)
{
    const struct link *link = &walk->flow->links[candidate->value];

    return walk->trace->calls[candidate->start].is_rewritten || candidate->cause == CAUSE_SHAPE ||
           (candidate->cause == CAUSE_INPUT && link->source != NO_INDEX && !link->is_part && candidate->error > 0.3F);
}

static void unspoil(struct walk *walk, uint32_t index, bool is_spoiled)
{
    const struct call_pair *call = &walk->trace->calls[index];

    walk->call_estimates[index].is_spoiled = is_spoiled;
    for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++)
        walk->estimates[i].is_spoiled = is_spoiled;
}

/* Two ways to write a module give unlike steps with a like result, and then the steps were paired in error. */
void withdraw_guesses(struct walk *walk, struct call_check *check)
{
    const struct call_pair *calls = walk->trace->calls;
    uint32_t module = check->call->target->phase == PHASE_BACKWARD ? check->call->forward : check->index;
    const struct value_pair *result = call_floats(walk->trace, check->call, true, 0);
    bool has_guess = false;

    if (!walk->candidates.count || check->outcome.error > 2 * walk->baseline || !result ||
        result->gap != GAP_MEASURED || module == NO_INDEX)
        return;
    struct candidate *end = walk->candidates.items + walk->candidates.count, *first = end;
    for (; first > walk->candidates.items && !first[-1].is_withdrawn && first[-1].cause != CAUSE_PARAMETER &&
           !first[-1].is_accepted && call_module(walk->trace, &calls[first[-1].start]) == &calls[module] &&
           calls[first[-1].start].target->phase == check->call->target->phase;
         first--)
        has_guess |= is_guess(walk, &first[-1]);
    if (!has_guess || check->index - first->start > GUESS_REACH)
        return;
    for (struct candidate *candidate = first; candidate < end; candidate++)
        candidate->is_withdrawn = true;
    walk->cause_count -= (size_t)(end - first);
    for (uint32_t i = first->start; i <= check->index; i++) {
        struct outcome *outcome = &walk->judgement->outcomes[i];

        if (outcome->status == CALL_CAUSE || outcome->status == CALL_INHERITS)
            outcome->status = i == check->index ? CALL_CLEAN : CALL_UNMATCHED;
        unspoil(walk, i, first->follows);
    }
    for (size_t i = 0; i < RECENT_OUTPUTS; i++)
        walk->background.recent[i].is_spoiled = first->follows;
}
