#include "engine/diagnose/alone.h"

#include <stdlib.h>

#include "engine/formats/msprobe/leaf.h"
#include "engine/measure/value_pair.h"

enum badness { FINITE, INFINITE, NOT_A_NUMBER };

static enum badness badness_of(const struct value_pair *value, const struct op *op)
{
    double number;

    if (value->content == CONTENT_OTHER)
        return pyval_number(LEAF_STATISTIC(value->target, 0), &number) && !isfinite(number)
                   ? isnan(number) ? NOT_A_NUMBER : INFINITE
                   : FINITE;
    if (!value_has_extremes(value->target))
        return FINITE;
    if (isnan(value->target->max) || isnan(value->target->min))
        return NOT_A_NUMBER;
    /* Elsewhere, minus infinity is a mask. */
    bool overflows = op_has(op, OP_PRODUCT);
    return value->target->max == INFINITY || (overflows && value->target->min == -INFINITY) ? INFINITE : FINITE;
}

struct examination {
    uint32_t culprit; /* A value pair, or NO_INDEX. */
    enum badness in, out;
};

static struct examination examine(const struct judgement *judgement, uint32_t index)
{
    const struct call_pair *call = &judgement->trace->calls[index];
    const struct op *op = flow_op(&judgement->flow, index);
    struct examination found = {NO_INDEX, FINITE, FINITE};

    for (uint32_t i = call->first_value; !op_has(op, OP_RETURNS_GARBAGE) && i < call->first_value + call->value_count;
         i++) {
        const struct value_pair *value = &judgement->trace->values[i];
        uint32_t source = judgement->flow.links[i].source;
        bool is_output = value_is_output(value);
        enum badness badness = badness_of(value, is_output && call->target->phase == PHASE_FORWARD ? op : &op_unknown);

        if (!is_output && value->target->min == -INFINITY && op_has(op, OP_PRODUCT))
            found.in = MAX(found.in, INFINITE);
        if (!badness || (!is_output && flow_may_hold_garbage(&judgement->flow, i)))
            continue;
        bool is_new = is_output
                          ? badness > found.in && (source == NO_INDEX || !call_is_module(call->target))
                          : (source == NO_INDEX || judgement->flow.links[i].is_part) && value->content != CONTENT_OTHER;
        if (is_new && found.culprit == NO_INDEX)
            found.culprit = i;
        *(is_output ? &found.out : &found.in) = MAX(is_output ? found.out : found.in, badness);
    }
    return found;
}

void find_nonfinite(struct arena *arena, struct judgement *judgement)
{
    bool has_cause = false;
    VECTOR(struct candidate) candidates = {0};

    for (uint32_t i = 0; i < judgement->trace->call_count; i++) {
        struct examination found = examine(judgement, i);
        struct outcome *outcome = &judgement->outcomes[i];

        outcome->sent = found.in != FINITE ? 1 : outcome->sent;
        if (has_cause && (found.in || found.out)) {
            *outcome = (struct outcome){1, 0, outcome->sent, CALL_INHERITS};
        } else if (found.culprit != NO_INDEX) {
            struct candidate candidate = {CAUSE_NONFINITE,    i,         i, found.culprit, .error = 1,
                                          .excess = INFINITY, .count = 1};

            candidate_enter(judgement, &candidate);
            VECTOR_PUSH(candidates, candidate);
            has_cause = !candidate.is_accepted;
        }
    }
    judgement->candidate_count = candidates.count;
    judgement->candidates = arena_copy(arena, candidates.items, candidates.count * sizeof *candidates.items);
    free(candidates.items);
}

struct judgement trace_judge_alone(struct arena *arena, const struct trace *trace, const struct judge_options *options)
{
    struct judgement judgement = {.trace = trace,
                                  .flow = flow_find(arena, trace),
                                  .outcomes = ARENA_ARRAY(arena, struct outcome, trace->call_count + 1),
                                  .options = *options,
                                  .first_flip = NO_INDEX};

    judgement.ends = ends_measure(&judgement.flow);
    find_nonfinite(arena, &judgement);
    return judgement;
}
