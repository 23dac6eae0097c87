#include "engine/assemble/relation.h"

/* Operands come first among a call's values, and results last. */
enum { OPERANDS_MAX = 8 };

static const struct call *target_call(const struct assembly_pair *runs, size_t call)
{
    return &runs->target->tree->dump->calls[call];
}

struct relation relation_of(const struct assembly_pair *runs, size_t call, size_t target_value, size_t golden_value)
{
    return (struct relation){
        .parts = {assembled_split(runs->target->tree->nodes[call].assembled, target_value),
                  .golden = assembled_split(assembly_call(runs->golden, runs->partners[call]), golden_value)}};
}

static bool are_tensors(const struct split_pair *parts)
{
    return split_is_all(&parts->target, VALUE_TENSOR) && split_is_all(&parts->golden, VALUE_TENSOR);
}

/* The parts of a value and of the one at its place in the partner, which lies as far from the start or from the end.
 * False unless all are tensors. */
static bool find_tensors(const struct assembly_pair *runs, size_t call, size_t index, struct split_pair *parts)
{
    const struct call *target = target_call(runs, call), *golden = runs->partners[call];
    size_t from_end = target->value_count - index;

    for (size_t try = 0; golden && try < 2; try++) {
        size_t at = try ? golden->value_count - from_end : index;

        if (at < golden->value_count &&
            str_equal(golden->values[at].place->suffix, target->values[index].place->suffix)) {
            *parts = relation_of(runs, call, index, at).parts;
            return are_tensors(parts);
        }
    }
    return false;
}

/* Of the call's first output of floats. False if it has none that fits. */
static bool fit_result(const struct assembly_pair *runs, size_t call, struct split_pair *parts)
{
    const struct call *target = target_call(runs, call);

    for (size_t i = 0; i < target->value_count; i++)
        if (target->values[i].place->section == SECTION_OUTPUT && value_roundoff(&target->values[i]) > 0)
            return find_tensors(runs, call, i, parts) && split_pair_fit(parts, &runs->vocabulary);
    return false;
}

static bool is_expert(const struct call *call)
{
    return call->callee->roles & CALLEE_EXPERT;
}

void assembly_pair_survey(struct assembly_pair *runs, struct arena *arena)
{
    const struct node *nodes = runs->target->tree->nodes;
    uint32_t count = (uint32_t)runs->target->tree->dump->call_count, next = NO_INDEX;
    struct split_pair parts;

    for (size_t call = 0; assembly_pair_slices_differ(runs) && call < count; call++)
        for (size_t i = 0; nodes[call].call->callee->roles && i < nodes[call].call->value_count; i++)
            if (nodes[call].call->values[i].place->section == SECTION_PARAMETERS && find_tensors(runs, call, i, &parts))
                vocabulary_learn(&runs->vocabulary, &parts);
    runs->next_settled = ARENA_ARRAY(arena, uint32_t, count + 1);
    runs->next_outside_experts = ARENA_ARRAY(arena, uint32_t, count + 1);
    runs->next_settled[count] = runs->next_outside_experts[count] = NO_INDEX;
    for (uint32_t call = count; call-- > 0;) {
        if (next != NO_INDEX &&
            (nodes[next].pass != nodes[call].pass || nodes[next].micro_batch != nodes[call].micro_batch))
            next = NO_INDEX;
        if (call_is_module(nodes[call].call) && fit_result(runs, call, &parts) && !split_pair_is_open(&parts))
            next = call;
        runs->next_settled[call] = next;
        runs->next_outside_experts[call] =
            next != NO_INDEX && is_expert(nodes[next].call) ? runs->next_outside_experts[call + 1] : next;
    }
}

static uint32_t reductions_before(const struct assembly_pair *runs, size_t call, bool in_target)
{
    const struct assembled_call *whole =
        in_target ? runs->target->tree->nodes[call].assembled : assembly_call(runs->golden, runs->partners[call]);

    return whole->own->reductions_before;
}

static enum evidence find_reduction(const struct assembly_pair *runs, size_t call, const struct split_pair *parts,
                                    bool in_target)
{
    const struct value *value = split_part(&parts->target, 0);
    /* The results of all experts are reduced together, after the last. */
    const uint32_t *settled = is_expert(target_call(runs, call)) ? runs->next_outside_experts : runs->next_settled;
    uint32_t next = settled[call + (value->place->section >= SECTION_OUTPUT)];
    struct split_pair result;

    if (next == NO_INDEX)
        return EVIDENCE_ABSENT;
    if (reductions_before(runs, next, in_target) > reductions_before(runs, call, in_target))
        return EVIDENCE_RECORDED;
    /* Where reductions are not recorded, their result is: the same tensor on every rank. */
    bool shows_result = (!(in_target ? runs->target : runs->golden)->reduction_count || next == call) &&
                        fit_result(runs, next, &result) && !split_pair_has(&result, PLACEMENT_SLICED) &&
                        split_part(&result.target, 0)->form->count == value->form->count;
    return shows_result ? EVIDENCE_INFERRED : EVIDENCE_ABSENT;
}

/* For the gradients of a module's weights, what counts is whether its output is sliced. */
static bool takes_slices(const struct assembly_pair *runs, size_t call, bool in_target)
{
    const struct node *node = &runs->target->tree->nodes[call];
    bool of_weights = node->call->phase == PHASE_GRADIENTS;
    struct split_pair parts;

    if (of_weights && node_call_index(node->forward) != NO_INDEX)
        node = node->forward;
    for (size_t i = 0; i < MIN(node->call->value_count, OPERANDS_MAX); i++) {
        size_t index = of_weights ? node->call->value_count - 1 - i : i;

        if ((node->call->values[index].place->section >= SECTION_OUTPUT) == of_weights &&
            find_tensors(runs, node->index, index, &parts) && split_pair_fit(&parts, &runs->vocabulary) &&
            (in_target ? parts.target : parts.golden).placement.kind == PLACEMENT_SLICED)
            return true;
    }
    return false;
}

/* Inside a module, token numbers are made local to a rank's part of the vocabulary, and outside all modules each stage
 * prepares its own. What an operation selects counts. */
static bool has_local_integers(const struct assembly_pair *runs, const struct node *node)
{
    bool stages_differ = runs->target->grouping.stage_count != runs->golden->grouping.stage_count;
    bool is_inside = node->call->phase == PHASE_FORWARD && node->recorded_parent;

    return !call_is_module(node->call) && !call_has(node->call, OP_SELECTS) &&
           (assembly_pair_slices_differ(runs) || (stages_differ && !is_inside));
}

/* Booleans held in floats, as a shard's mask of the tokens in its part of the vocabulary. */
static bool is_mask_of_ones(const struct split *split)
{
    for (size_t i = 0; i < split->group->count; i++) {
        const struct value *part = split_part(split, i);

        if ((part->max != 0 && part->max != 1) || (part->min != 0 && part->min != 1) ||
            part->form->requires_grad == GRAD_TRUE ||
            fabs(part->norm * part->norm - part->mean * (double)part->form->count) > 0.02 * part->norm * part->norm)
            return false;
    }
    return true;
}

enum fit relation_fit(const struct assembly_pair *runs, size_t call, struct relation *relation)
{
    struct split_pair *parts = &relation->parts;

    if (!are_tensors(parts))
        return FIT_INCOMPLETE;
    bool are_integers = dtypes[split_value(&parts->target)->form->dtype].family == FAMILY_INTEGER ||
                        (is_mask_of_ones(&parts->target) && is_mask_of_ones(&parts->golden));
    relation->may_be_local = are_integers && has_local_integers(runs, &runs->target->tree->nodes[call]);
    if (!split_pair_fit(parts, &runs->vocabulary))
        return FIT_NONE;
    if (split_pair_is_open(parts)) {
        bool in_target = parts->target.placement.kind == PLACEMENT_UNKNOWN;

        relation->takes_slices = takes_slices(runs, call, in_target);
        relation->reduction = (uint8_t)find_reduction(runs, call, parts, in_target);
        relation->may_be_local |= are_integers && relation->takes_slices;
    }
    return FIT_FOUND;
}

enum placement_kind relation_choose(const struct relation *relation, bool one_is_right, bool adds_up)
{
    const struct call *call = relation->parts.target.group->lead->call;
    enum section section = split_value(&relation->parts.target)->place->section;

    if (section == SECTION_PARAMETERS)
        return PLACEMENT_COPIED;
    if (section == SECTION_GRADIENTS)
        return relation->takes_slices || (adds_up && !one_is_right) ? PLACEMENT_PARTIAL : PLACEMENT_COPIED;
    /* Where each rank has a part of the sequence, the gradient of a bias is a sum that the ranks finish later. */
    if (call->phase == PHASE_BACKWARD && split_value(&relation->parts.target)->form->shape.dims == 1 && !one_is_right)
        return PLACEMENT_UNKNOWN;
    /* A module must not hand on partial sums that nothing reduces, so that they add up is no excuse. */
    if (call_is_module(call))
        return (adds_up || !one_is_right) && relation->reduction ? PLACEMENT_PARTIAL : PLACEMENT_COPIED;
    if (section == SECTION_OUTPUT && relation->takes_slices)
        return call->phase == PHASE_FORWARD && call_has(call, OP_PRODUCT) ? PLACEMENT_PARTIAL : PLACEMENT_UNKNOWN;
    return one_is_right && !adds_up && !relation->reduction ? PLACEMENT_COPIED : PLACEMENT_UNKNOWN;
}
