#include "engine/diagnose/effect.h"

#include "engine/diagnose/blame.h"

enum { ATTENTION_CALLS_MAX = 12 };

static bool may_leave_rows(const struct call *call)
{
    for (size_t i = 0; call_has(call, OP_ATTENDS | OP_SOFTMAX) && i < call->value_count; i++)
        if (call->values[i].form->dtype == DTYPE_BOOL || value_is_mask(&call->values[i]))
            return true;
    return call->callee->op->group_sizes.keyword != NULL;
}

/* Among the candidate's call, and those before it that only one run makes. */
static bool follows_such_a_call(const struct walk *walk)
{
    const struct call_pair *pair = walk->check.pair;

    for (uint32_t i = 0; i < MIN(pair->absent_count, ATTENTION_CALLS_MAX); i++)
        if (may_leave_rows(walk->trace->absent[pair->first_absent + pair->absent_count - 1 - i]))
            return true;
    for (uint32_t i = 0; i <= MIN(walk->check.index, ATTENTION_CALLS_MAX) && (!i || !pair[-(int)i].golden); i++)
        if (may_leave_rows(pair[-(int)i].target))
            return true;
    return false;
}

/* Whether a module takes a mask of zeros and ones, for each token of each sequence. */
static bool has_padding(const struct dump *dump)
{
    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count && call->phase == PHASE_FORWARD;
         call++)
        for (const struct value *value = call->values; call_is_module(call) && value < call->values + call->value_count;
             value++)
            if (str_equal(value->place->name, STR("attention_mask")) && value->form->shape.dims == 2 &&
                value->min == 0 && value->max == 1)
                return true;
    return false;
}

/* Of the last call of an output layer. */
static bool logits_agree(const struct walk *walk)
{
    const struct trace *trace = walk->trace;

    for (uint32_t i = trace->call_count; i-- > 0;) {
        const struct value_pair *logits = call_floats(trace, &trace->calls[i], true, 0);

        if (logits && trace->calls[i].target->callee->roles & CALLEE_OUTPUT_LAYER)
            return logits->gap == GAP_MEASURED && logits->error <= method.margin * walk->background.roundoff;
    }
    return false;
}

/* Padding on the other side, or with other positions, changes those rows from the start. Any gradient would show more,
 * and so would the logits that a model generates from, in float32. */
static bool may_be_padding(const struct walk *walk, float most)
{
    const struct ends *ends = &walk->judgement->ends;
    const struct value_pair *witness = ends->worst_gradient;

    if (!walk->judgement->census.has_backward && !ends->is_coarse && !ends->result_is_loss && logits_agree(walk))
        witness = ends->result;
    return witness && witness->error <= most && has_padding(walk->trace->target);
}

/* A loss in 16 bits is too blunt to vouch for anything by itself. */
static bool outcomes_agree(const struct walk *walk)
{
    const struct ends *ends = &walk->judgement->ends;
    const struct candidate *candidate = &walk->check.candidate;
    float error = candidate->cause == CAUSE_DATA || candidate->cause == CAUSE_SHAPE ? 1 : candidate->error;
    float most = MIN(method.no_effect_share * error,
                     (float)method.margin * MAX(walk->baseline, walk->judgement->census.shared_roundoff));

    if (ends->result_error < 0 || ends->result_error > most || ends->gradient_error > most)
        return false;
    if (!follows_such_a_call(walk))
        return may_be_padding(walk, most);
    return ends->gradient_error >= 0 || !ends->result_is_loss || !ends->is_coarse;
}

bool set_aside_if_harmless(struct walk *walk)
{
    const struct trace *trace = walk->trace;
    const struct candidate *candidate = &walk->check.candidate;

    if (walk->cause_count || walk->set_aside.excess > 0 || walk->check.phase != PHASE_FORWARD || candidate->rule ||
        walk->has_gone_backward || candidate->cause == CAUSE_ARGUMENT || candidate->cause == CAUSE_PARAMETER ||
        candidate->cause == CAUSE_CHECKSUM || !outcomes_agree(walk))
        return false;
    walk->set_aside = *candidate;
    walk->judgement->first_unused = candidate->call;
    uint32_t last_backward = trace->call_count - 1;
    while (last_backward && trace->calls[last_backward].target->phase != PHASE_BACKWARD)
        last_backward--;
    for (uint32_t i = walk->check.pair->first_value; i < trace->value_count; i++) {
        struct value_pair *value = &trace->values[i];
        const struct link *link = &walk->flow->links[i];
        const struct call_pair *pair = &trace->calls[link->call];
        bool is_in_model = pair->parent != NO_INDEX || call_is_module(pair->target) ||
                           !walk->judgement->census.has_backward || walk->flow->backward[link->call] != NO_INDEX ||
                           (!walk->judgement->census.has_modules && link->call < last_backward);

        if (((pair->target->phase == PHASE_FORWARD && is_in_model) ||
             (pair->target->phase == PHASE_BACKWARD && value->gap == GAP_COUNT)) &&
            !link->is_parameter && value->target->form->count > 1 && value != walk->judgement->ends.result)
            value_pair_set_aside(value);
    }
    return true;
}

void restore_if_harmful(struct walk *walk)
{
    const struct candidate *first = walk->candidates.items;

    if (walk->set_aside.excess > 0 && walk->cause_count && !first->rule &&
        (first->cause == CAUSE_OUTPUT || first->cause == CAUSE_INPUT)) {
        struct value_pair *value = &walk->trace->values[walk->set_aside.value];

        value_pair_measure(value, value->target, value->golden);
        walk->judgement->first_unused = NO_INDEX;
        add_candidate(walk, walk->set_aside);
    }
}

static bool follows_rewritten_code(const struct trace *trace, uint32_t module)
{
    uint32_t at = module;

    while (at && trace->calls[at - 1].parent == module)
        at--;
    return at && trace->calls[at - 1].parent == trace->calls[module].parent &&
           (!trace->calls[at - 1].golden || trace->calls[at].absent_count);
}

static void blame_first_module(struct walk *walk, const struct value_pair *value, enum exact_rule rule)
{
    uint32_t index = value_index(walk->trace, value), call = walk->flow->links[index].call;
    uint32_t parent = walk->trace->calls[call].parent;
    bool is_inside = parent != NO_INDEX && walk->trace->calls[parent].parent != NO_INDEX;
    /* What no module has returned yet was made by the one around, and so is what follows calls that only one run makes.
     */
    uint32_t maker = is_inside && (!value->is_output || follows_rewritten_code(walk->trace, call)) ? parent : call;

    add_candidate(walk,
                  (struct candidate){CAUSE_OUTPUT, maker, call, index, value->error, walk->baseline, .excess = INFINITY,
                                     .count = 1, .seen_in = value->seen_in, .rule = (uint8_t)rule,
                                     .is_from_outcomes = true, .is_unseen = maker != call});
}

/* Each part of a batch has its own loss, so only their total and their gradients show a wrong weighting. */
static void blame_weighting(struct walk *walk, struct candidate *first)
{
    const struct trace *trace = walk->trace;
    const struct call_pair *seen_at = &trace->calls[first->call];
    uint32_t root = walk->flow->links[value_index(trace, trace->batch.loss)].call, loss = root;

    while (loss && root - loss < method.near_miss_reach &&
           !(call_has(trace->calls[loss].target, OP_LOSS) && trace->calls[loss].target->phase == PHASE_FORWARD))
        loss--;
    uint32_t forward = seen_at->target->phase == PHASE_BACKWARD ? seen_at->forward : first->call;
    if (!call_has(trace->calls[loss].target, OP_LOSS) || forward < loss || forward == NO_INDEX || first->call == loss ||
        trace->batch.loss->error < walk->background.roundoff / 4)
        return;
    walk->judgement->outcomes[first->call].status = CALL_INHERITS;
    walk->judgement->outcomes[loss] = (struct outcome){first->error, first->noise, 0, CALL_CAUSE};
    first->call = first->start = loss;
    first->is_weighting = true;
}

void blame_by_outcomes(struct walk *walk)
{
    const struct judgement *judgement = walk->judgement;
    const struct trace *trace = walk->trace;
    struct candidate *first = walk->cause_count ? walk->candidates.items : NULL;
    /* Updates, changed selections and what the user excuses drive healthy runs apart too. */
    bool is_excused = walk->candidates.count > walk->cause_count || judgement->census.healthy_error >= 0 ||
                      judgement->drift.is_updated || judgement->first_flip != NO_INDEX;
    const struct ends *ends = &judgement->ends;
    /* The last tensor of a dump that has no loss may be all noise, and so may a few gradients. */
    float error =
        MAX(ends->result_is_loss ? ends->result_error : 0, judgement->parameter_count ? ends->gradient_error : 0);
    bool are_far_apart = !is_excused && error > method.outcome_excess * ends->limit;

    if (first && (first->rule || first->is_withdrawn || first->is_accepted ||
                  (first->cause != CAUSE_OUTPUT && first->cause != CAUSE_INPUT)))
        return;
    if ((first || are_far_apart) && trace->batch.first_outside)
        blame_first_module(walk, trace->batch.first_outside, EXACT_RANGE);
    else if (first && trace->batch.loss)
        blame_weighting(walk, first);
    for (uint32_t i = 0; are_far_apart && !walk->cause_count && i < trace->value_count; i++) {
        const struct value_pair *value = &trace->values[i];

        if (!walk->flow->links[i].is_parameter && value->content == CONTENT_FLOATS && value->gap == GAP_MEASURED &&
            value->error > ends->limit / 2 && value->target->form->count > 1 &&
            (call_is_module(trace->calls[walk->flow->links[i].call].target) || !judgement->census.has_modules))
            blame_first_module(walk, value, EXACT_NONE);
    }
}
