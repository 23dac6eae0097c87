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

static struct holding holding_of(const struct judgement *judgement, uint32_t index, const struct op_position *positions)
{
    const struct value_pair *value = &judgement->trace->values[index];
    uint32_t position = judgement->flow.links[index].call;
    const struct call_pair *call = &judgement->trace->calls[position], *module = call_module(judgement->trace, call);
    double key[] = {(double)value->target->form->count, value->target->max + 0.0, value->target->min + 0.0};

    return (struct holding){
        .op = xstrdup_str(call->target->label),
        .place = xstrdup_str(value->target->place->suffix),
        .module = module ? xstrdup_str(module->target->callee->path) : NULL,
        .digest = str_hash(STR_BYTES(key)) ^ str_hash(value_checksum(value->target)),
        .norm = value->target->norm,
        .position = position,
        .start = positions[position],
        .reduced_by = NO_INDEX,
        .is_parameter = !value_is_output(value),
        .is_matrix = (value->target->form->shape.dims >= 2),
    };
}

/* MindSpore names a group without listing it. */
static bool members_are_known(const struct call *call)
{
    for (const struct value *value = call->values; value < call->values + call->value_count; value++)
        if (str_equal(value->form->type_label, STR("str")) ||
            (str_contains(value->form->type_label, STR("ProcessGroup")) && !value_field(value, STR("group_ranks"))))
            return false;
    return true;
}

static bool can_hold(const struct value_pair *value)
{
    return value->content == CONTENT_FLOATS &&
           (value_has_extremes(value->target) || value_checksum(value->target).len) &&
           !value_is_nonfinite(value->target);
}

static struct str parameter_name(struct arena *arena, const struct call *module, const struct value *value)
{
    struct str suffix = value->place->suffix;

    return arena_concat(arena, module->callee->label,
                        value->place->section == SECTION_PARAMETERS ? str_skip(suffix, STR(".parameters").len)
                                                                    : suffix);
}

/* Ranks that sum a gradient are replicas of its parameter. */
static void hold_reduction(struct unit_record *record, struct arena *arena, const struct judgement *judgement,
                           const struct map *owners, uint32_t index, const struct op_position *positions)
{
    const struct trace *trace = judgement->trace;
    const struct call_pair *call = &trace->calls[index];
    const struct value_pair *in = call_floats(trace, call, false, 0), *out = call_floats(trace, call, true, 0);

    /* Older dumpers record an asynchronous call before it has ended. */
    if (!in || !out || !can_hold(out) || values_repeat(in, out) || !members_are_known(call->target))
        return;
    struct holding result = holding_of(judgement, (uint32_t)(out - trace->values), positions);
    result.reduced_by = positions[index].call;
    VECTOR_PUSH(record->holdings, result);
    const struct link *link = &judgement->flow.links[in - trace->values];
    if (link->source == NO_INDEX || link->is_part)
        return;
    const struct call *maker = trace->calls[judgement->flow.links[link->source].call].target;
    const struct map_entry *owner =
        maker->phase == PHASE_GRADIENTS
            ? map_find(owners, parameter_name(arena, maker, trace->values[link->source].target))
            : NULL;
    if (owner)
        record->holdings.items[owner->number].reduced_by = positions[index].call;
}

void record_add_holdings(struct unit_record *record, struct arena *arena, const struct judgement *judgement,
                         const struct op_position *positions)
{
    const struct trace *trace = judgement->trace;
    struct map owners;

    map_init(&owners, arena, 0);
    for (uint32_t i = 0; i < trace->call_count; i++) {
        const struct call_pair *call = &trace->calls[i];

        if (positions[i].is_call && call->target->callee->op->exchange == EXCHANGE_ALL_REDUCE)
            hold_reduction(record, arena, judgement, &owners, i, positions);
        for (uint32_t k = call->first_value; k < call->first_value + call->value_count; k++) {
            const struct value_pair *value = &trace->values[k];
            bool added = false;

            if (value->target->place->section != SECTION_PARAMETERS || !can_hold(value))
                continue;
            struct map_entry *owner = map_put(&owners, parameter_name(arena, call->target, value->target), &added);
            if (added) {
                owner->number = record->holdings.count;
                VECTOR_PUSH(record->holdings, holding_of(judgement, k, positions));
            }
        }
    }
}
