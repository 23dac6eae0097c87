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

/* A loss in 16 bits is too blunt to vouch for anything by itself. */
static bool outcomes_agree(const struct walk *walk)
{
    const struct ends *ends = &walk->judgement->ends;
    float most = MIN(method.no_effect_share * walk->check.candidate.error,
                     (float)method.margin * MAX(walk->baseline, walk->background.roundoff));

    if (ends->result_error < 0 || ends->result_error > most || ends->gradient_error > most)
        return false;
    return ends->gradient_error >= 0 || !ends->result_is_loss || !ends->is_coarse;
}

bool set_aside_if_harmless(struct walk *walk)
{
    const struct trace *trace = walk->trace;
    const struct candidate *candidate = &walk->check.candidate;

    if (walk->cause_count || walk->set_aside.excess > 0 || walk->check.phase != PHASE_FORWARD || candidate->rule ||
        trace->values[candidate->value].content != CONTENT_FLOATS || candidate->cause == CAUSE_PARAMETER ||
        !follows_such_a_call(walk) || !outcomes_agree(walk))
        return false;
    walk->set_aside = *candidate;
    walk->judgement->first_unused = candidate->call;
    for (uint32_t i = walk->check.pair->first_value; i < trace->value_count; i++) {
        struct value_pair *value = &trace->values[i];
        const struct link *link = &walk->flow->links[i];
        const struct call_pair *pair = &trace->calls[link->call];
        bool is_in_model = pair->parent != NO_INDEX || call_is_module(pair->target) ||
                           !walk->judgement->census.has_backward || walk->flow->backward[link->call] != NO_INDEX;

        if (pair->target->phase == PHASE_FORWARD && is_in_model && value->content == CONTENT_FLOATS &&
            !link->is_parameter && value->target->form->count > 1) {
            value->gap = GAP_UNKNOWN;
            value->error = value->norm_error = value->peak_error = 0;
        }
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
