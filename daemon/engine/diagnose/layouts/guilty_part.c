#include "engine/diagnose/layouts/guilty_part.h"

/* Whether the part that holds the value's worse extreme answers for its error alone. */
static bool is_fault_of_one(const struct value_pair *value, const struct folded_value *folded)
{
    const struct value *t = value->target, *g = value->golden;
    double above = t->max - g->max, below = g->min - t->min, further = MAX(above, below);

    if (value->gap == GAP_NONFINITE)
        return true;
    if (value->content == CONTENT_OTHER || t->place->section == SECTION_PARAMETERS)
        return folded->of_max || t->form->requires_grad != g->form->requires_grad;
    if (t->place->section == SECTION_GRADIENTS)
        return folded->is_partial && t->norm > g->norm && folded->rest < t->norm * value->scale;
    if (!t->form->shape.dims)
        return fabs(folded->rest * t->max - g->max) < method.one_part_rest * fabs(above);
    /* An error that all parts share moves both extremes, and the Norm as far. */
    if (fabs(MIN(above, below)) < further / 20)
        return further > value->error * value_top(g);
    return folded->of_max == folded->of_min && MIN(above, below) > 0 &&
           further / value_top(g) > method.one_part_excess * fabs(t->norm / g->norm - 1);
}

struct found_part guilty_part_find(const struct node *member, const struct value_pair *value, size_t index)
{
    const struct folding *folding = member->source->folding;

    if (!folding)
        return (struct found_part){{0, member->index, member->label}, true};
    const struct folded_call *call = &folding->calls[member->index];
    const struct folded_value *folded = value && index < member->call->value_count ? &call->values[index] : NULL;
    bool is_told = folded && value->golden && is_fault_of_one(value, folded);
    const struct unfolded_call *part = NULL;

    if (is_told)
        part = value->golden->min - value->target->min > value->target->max - value->golden->max ? folded->of_min
                                                                                                 : folded->of_max;
    /* A prefill computes what the start of one pass does, so the steps after it are the likelier. */
    if (folded && folded->is_ragged && member->pass == PASS_FORWARD && !member->backward && call->second.label.len)
        return (struct found_part){call->second, false};
    return (struct found_part){part ? *part : call->first, is_told || call->part_count == 1};
}
