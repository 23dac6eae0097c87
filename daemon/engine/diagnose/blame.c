#include "engine/diagnose/blame.h"

#include "engine/diagnose/accept.h"

/* Inputs are checked first and explain the outputs, so a cause that has passed its threshold is not replaced. */
void propose(struct walk *walk, enum cause cause, const struct value_pair *value, const struct assessment *assessment)
{
    struct candidate *best = &walk->check.candidate;

    if (assessment->excess <= best->excess || (best->excess > 1 && cause != best->cause))
        return;
    *best = (struct candidate){.cause = cause,
                               .call = walk->check.index,
                               .start = walk->check.index,
                               .value = value_index(walk->trace, value),
                               .error = assessment->error,
                               .noise = assessment->floor,
                               .excess = assessment->excess,
                               .count = 1,
                               .seen_in = assessment->seen_in,
                               .follows = assessment->estimate.is_spoiled};
}

void propose_certain(struct walk *walk, enum cause cause, const struct value_pair *value, bool follows)
{
    struct assessment certain = {INFINITY, value->error, walk->background.roundoff / 2, value->seen_in,
                                 .estimate.is_spoiled = follows};

    propose(walk, cause, value, &certain);
}

static const struct candidate *near_miss_behind(const struct walk *walk, const struct estimate *inherited)
{
    const struct candidate *found = NULL;

    for (size_t i = walk->near_misses.count; i--;) {
        const struct candidate *miss = &walk->near_misses.items[i];

        if (walk->check.index - miss->call > method.near_miss_reach)
            break;
        if (i + 1 == inherited->near_miss || (!walk->cause_count && miss->excess >= method.near_miss_close))
            found = miss;
    }
    return found;
}

/* Whether the result of a call without a partner is one that the golden run reaches by other calls. */
static bool has_golden_result(const struct walk *walk, const struct call_pair *extra)
{
    const struct value_pair *result = call_floats(walk->trace, extra, true, 0);
    const struct call_pair *next = walk->check.pair;

    for (uint32_t i = 0; result && i < MIN(next->absent_count, method.module_reach); i++) {
        const struct call *call = walk->trace->absent[next->first_absent + i];
        struct value_pair pair;

        value_pair_measure(&pair, result->target, call->value_count ? &call->values[call->value_count - 1] : NULL);
        if (pair.gap == GAP_MEASURED &&
            pair.error < method.margin_inherited * MAX(walk->baseline, walk->background.roundoff / 2))
            return true;
    }
    return false;
}

void move_to_extra_calls(struct walk *walk, uint32_t start)
{
    /* A fused kernel is judged at its borders. */
    for (uint32_t i = start; i + 1 < walk->check.index && i - start < method.near_miss_reach; i++)
        if (!walk->trace->calls[i].golden && !walk->trace->calls[i + 1].golden &&
            has_golden_result(walk, &walk->trace->calls[i]))
            start = i + 1;

    struct candidate *candidate = &walk->check.candidate;
    const struct call_pair *calls = walk->trace->calls, *module = call_module(walk->trace, &calls[start]);
    uint32_t source = walk->flow->links[candidate->value].source;
    uint32_t last = source == NO_INDEX ? start : walk->flow->links[source].call;

    candidate->cause = CAUSE_EXTRA_CALL;
    candidate->call = candidate->start = start;
    candidate->count = 0;
    for (uint32_t i = start; i <= last && i - start < method.near_miss_reach; i++)
        candidate->count += !calls[i].golden && !call_is_module(calls[i].target);
    /* Which of several it was cannot be told. */
    if (candidate->count > 1 && module && calls[start].target->phase == PHASE_FORWARD)
        candidate->call = (uint32_t)(module - calls);
}

/* For an input that no recorded call made: the latest call in the same module that only the target makes, and whose
 * result no recorded call took. NO_INDEX if there is none. */
static uint32_t find_unused_extra_call(const struct walk *walk, const struct value_pair *input)
{
    const struct call_pair *calls = walk->trace->calls, *taker = walk->check.pair;

    if (walk->check.phase != PHASE_FORWARD || taker->is_rewritten || taker->parent == NO_INDEX ||
        has_whole_source(link_of(walk, input)))
        return NO_INDEX;
    for (uint32_t i = walk->check.index; i-- && walk->check.index - i <= method.module_reach;) {
        if (calls[i].golden || calls[i].parent != taker->parent || call_is_module(calls[i].target))
            continue;
        const struct value_pair *result = call_floats(walk->trace, &calls[i], true, 0);
        /* A single number is more likely logged than used. */
        if (result && result->target->form->count > 1 && link_of(walk, result)->last_use == NO_INDEX)
            return i;
    }
    return NO_INDEX;
}

/* A call just before, which only the target makes, and whose result has the very extreme that is off. Or NO_INDEX. */
static uint32_t find_maker_of_extreme(const struct walk *walk, const struct value_pair *input)
{
    const struct value *t = input->target, *g = input->golden;
    enum statistic end = fabs(t->max - g->max) >= fabs(t->min - g->min) ? STAT_MAX : STAT_MIN;
    double extreme = t->stats[end];

    for (uint32_t i = walk->check.index;
         extreme != g->stats[end] && i-- && walk->check.index - i <= method.near_miss_reach;) {
        const struct call *call = walk->trace->calls[i].target;

        if (!walk->trace->calls[i].golden && !call_is_module(call) && call->phase == PHASE_FORWARD &&
            call->value_count > 1 && call->values[call->value_count - 1].stats[end] == extreme &&
            call->values->stats[end] != extreme)
            return i;
    }
    return NO_INDEX;
}

void move_to_maker_of_extreme(struct walk *walk, const struct value_pair *input)
{
    struct candidate *candidate = &walk->check.candidate;
    uint32_t maker = candidate->value == value_index(walk->trace, input) && !candidate->follows
                         ? find_maker_of_extreme(walk, input)
                         : NO_INDEX;

    if (maker != NO_INDEX) {
        candidate->cause = CAUSE_EXTRA_CALL;
        candidate->call = candidate->start = maker;
    }
}

static bool is_uncompared(const struct value_pair *value)
{
    return value && value->golden && value->gap == GAP_UNKNOWN && value->golden->form->count > 1;
}

/* A partial sum cannot be compared, so its error first shows in the call after its reduction. This finds the innermost
 * module that made it, or NO_INDEX. */
static uint32_t find_uncompared_module(const struct walk *walk)
{
    const struct trace *trace = walk->trace;
    uint32_t found = NO_INDEX;

    if (walk->check.phase != PHASE_FORWARD || trace->batch.is_padded || walk->judgement->first_unused != NO_INDEX ||
        (trace->batch.is_folded && walk->check.pair->is_rewritten))
        return NO_INDEX;
    for (uint32_t i = walk->check.index; i-- && walk->check.index - i <= method.near_miss_reach;) {
        const struct call *call = trace->calls[i].target;

        if (!is_uncompared(call_floats(trace, &trace->calls[i], true, 0)))
            break;
        found =
            call_is_module(call) && !(trace->batch.skips_experts && call->callee->roles & CALLEE_EXPERT) ? i : found;
    }
    return found;
}

void propose_upstream(struct walk *walk, enum cause cause, const struct value_pair *value,
                      const struct estimate *inherited, const struct assessment *assessment)
{
    struct candidate *candidate = &walk->check.candidate;
    uint32_t earlier;

    propose(walk, cause, value, assessment);
    if (candidate->value != value_index(walk->trace, value) || candidate->excess <= 1 || inherited->is_spoiled)
        return;
    const struct candidate *near_miss = near_miss_behind(walk, inherited);
    if (near_miss) {
        *candidate = *near_miss;
        candidate->excess = assessment->excess;
    } else if (inherited->extra) {
        move_to_extra_calls(walk, inherited->extra - 1);
    } else if (cause == CAUSE_INPUT && (earlier = find_unused_extra_call(walk, value)) != NO_INDEX) {
        candidate->cause = CAUSE_EXTRA_CALL;
        candidate->call = candidate->start = earlier;
    } else if ((earlier = find_uncompared_module(walk)) != NO_INDEX) {
        candidate->cause = CAUSE_OUTPUT;
        candidate->call = candidate->start = earlier;
        candidate->is_unseen = true;
    } else if (cause == CAUSE_INPUT) {
        move_to_maker_of_extreme(walk, value);
    }
}

static bool is_plain(const struct value_pair *value)
{
    return value && value->content == CONTENT_FLOATS && value->gap == GAP_MEASURED && !value->is_mask &&
           !value->is_exact && value->target->min < value->target->max;
}

static bool same_extremes(const struct value *a, const struct value *b)
{
    return a->form->count == b->form->count && a->max == b->max && a->min == b->min;
}

/* What the extra calls did can be read off their own run alone. The noise between the two runs has no part in that,
 * so a far smaller change shows. */
void weigh_detour(const struct walk *walk, const struct value_pair *input, struct assessment *assessment)
{
    const struct call_pair *taker = walk->check.pair, *maker = taker;

    if (walk->check.phase != PHASE_FORWARD || taker->is_rewritten || !is_plain(input) || assessment->excess > 1)
        return;
    while (maker > walk->trace->calls && taker - maker < method.near_miss_reach && !(--maker)->golden)
        continue;
    bool in_target = taker - maker > 1;
    const struct value_pair *made = call_floats(walk->trace, maker, true, 0);
    if (in_target == (taker->absent_count > 0) || !is_plain(made) ||
        !(in_target ? same_extremes(made->golden, input->golden) : same_extremes(made->target, input->target)))
        return;
    const struct value *before = in_target ? made->target : made->golden,
                       *after = in_target ? input->target : input->golden;
    float floor = MAX(walk->background.roundoff, MAX(input->healthy_error, made->error / 2));
    double threshold = method.margin_detour * floor;
    for (unsigned i = 0; i < STAT_COUNT; i++) {
        double scale = i == STAT_NORM ? MAX(after->norm, before->norm) : 2 * MAX(value_top(before), value_top(after));
        double change = fabs(after->stats[i] - before->stats[i]) / scale;

        if (i != STAT_MEAN && change > threshold) { /* The mean may be zero but for rounding. */
            *assessment = (struct assessment){(float)(change / floor / method.margin_detour), (float)change, floor,
                                              (uint8_t)i, .estimate = assessment->estimate};
            threshold = change;
        }
    }
}

void add_near_miss(struct walk *walk)
{
    const struct call_pair *pair = walk->check.pair;
    const struct value_pair *evidence = &walk->trace->values[walk->check.candidate.value];

    VECTOR_PUSH(walk->near_misses, walk->check.candidate);
    for (const struct value_pair *value = call_values(walk->trace, pair); value < call_end(walk->trace, pair); value++)
        if (!estimate_of(walk, value)->near_miss && value->is_output && (value == evidence || !evidence->is_output))
            estimate_of(walk, value)->near_miss = (uint32_t)walk->near_misses.count;
}

bool add_candidate(struct walk *walk, struct candidate candidate)
{
    const struct call_pair *pair = &walk->trace->calls[candidate.call], *module = call_module(walk->trace, pair);
    struct outcome *outcome = &walk->judgement->outcomes[candidate.call];
    const struct link *link = &walk->flow->links[candidate.value];

    if (link->call == candidate.call && link->is_arrival)
        candidate.start = walk->flow->links[link->source].call;
    candidate.is_received = link->call == candidate.call && flow_op(walk->flow, candidate.start)->exchange &&
                            (link->is_arrival || walk->trace->values[candidate.value].is_output);
    candidate.is_accepted =
        accept_list_excuses(walk->judgement->options.accept, pair->target->label,
                            module ? module->target->callee->path : STR(""), candidate.cause, candidate.error);
    outcome->status = candidate.is_accepted ? CALL_ACCEPTED : candidate.is_received ? CALL_RECEIVED : CALL_CAUSE;
    outcome->error = MAX(outcome->error, candidate.error);
    outcome->noise = candidate.noise;
    VECTOR_PUSH(walk->candidates, candidate);
    walk->cause_count += !candidate.is_accepted;
    return !candidate.is_accepted;
}

/* Whether the two calls may well be different steps of two ways to compute one thing. */
static bool is_guess(const struct walk *walk, const struct candidate *candidate)
{
    return walk->trace->calls[candidate->start].is_rewritten || candidate->cause == CAUSE_SHAPE ||
           (candidate->cause == CAUSE_INPUT && has_whole_source(&walk->flow->links[candidate->value]) &&
            candidate->error > method.mispaired_error);
}

void withdraw_guesses(struct walk *walk)
{
    const struct call_check *check = &walk->check;
    const struct call_pair *calls = walk->trace->calls;
    uint32_t module = check->phase == PHASE_BACKWARD ? check->pair->forward : check->index;
    bool has_guess = false;

    if (!walk->candidates.count || check->error > 2 * walk->baseline || module == NO_INDEX)
        return;
    const struct value_pair *result = call_floats(walk->trace, check->pair, true, 0);
    struct candidate *end = walk->candidates.items + walk->candidates.count, *first = end;
    for (; first > walk->candidates.items && !first[-1].is_withdrawn && first[-1].cause != CAUSE_PARAMETER &&
           !first[-1].is_accepted && call_module(walk->trace, &calls[first[-1].start]) == &calls[module] &&
           calls[first[-1].start].target->phase == check->phase;
         first--)
        has_guess |= is_guess(walk, &first[-1]);
    if (!has_guess || !result || result->gap != GAP_MEASURED || check->index - first->start > method.module_reach)
        return;
    for (struct candidate *candidate = first; candidate < end; candidate++)
        candidate->is_withdrawn = true;
    walk->cause_count -= (size_t)(end - first);
    for (uint32_t i = first->start; i <= check->index; i++) {
        struct outcome *outcome = &walk->judgement->outcomes[i];

        if (outcome->status == CALL_CAUSE || outcome->status == CALL_INHERITS)
            outcome->status = i == check->index ? CALL_CLEAN : CALL_UNMATCHED;
        walk->call_estimates[i].is_spoiled = first->follows;
        for (uint32_t k = 0; k < calls[i].value_count; k++)
            walk->estimates[calls[i].first_value + k].is_spoiled = first->follows;
    }
    for (size_t i = 0; i < RECENT_ESTIMATES; i++)
        walk->background.recent[i].is_spoiled = first->follows;
}
