#include "engine/assemble/combine.h"

/* Slices may happen to have equal statistics. Between a column-parallel and a row-parallel layer all is sliced, but for
 * what enters and leaves. */
enum block { BLOCK_NONE, BLOCK_ENTRY, BLOCK_INSIDE, BLOCK_EXIT };

static bool is_sliced_in(enum block block, const struct place *place)
{
    if (block == BLOCK_ENTRY)
        return place->key != KEY_INPUT_ARGS || place->index > 0;
    if (block == BLOCK_EXIT)
        return place->section != SECTION_OUTPUT && !str_equal(place->name, STR("bias"));
    return block == BLOCK_INSIDE;
}

static bool has_only_copies(const struct node *node)
{
    for (size_t i = 0; i < node->call->value_count; i++) {
        struct split split = assembled_split(node->assembled, i);

        if (split_is_all(&split, VALUE_TENSOR) && split_guess(&split) != PLACEMENT_COPIED)
            return false;
    }
    return true;
}

/* Only where statistics do not tell the slices of the column-parallel layer itself. */
static void find_block(const struct node *parent)
{
    const struct node *last = parent->last_child;
    enum block block = BLOCK_NONE;

    while (last && !(last->call->callee->roles & CALLEE_ROW_PARALLEL))
        last = last->previous;
    for (const struct node *node = parent->first_child; last && node != last->next; node = node->next) {
        if (block)
            block = node == last ? BLOCK_EXIT : BLOCK_INSIDE;
        else if (node->call->callee->roles & CALLEE_COLUMN_PARALLEL && node->call->phase == PHASE_FORWARD &&
                 has_only_copies(node))
            block = BLOCK_ENTRY;
        node->assembled->block = (uint8_t)block;
    }
}

static void find_blocks(const struct tree *tree)
{
    for (size_t i = tree->count; i-- > 0;) {
        const struct node *node = tree->order[i];
        uint8_t around = node->parent ? node->parent->assembled->block : BLOCK_NONE;

        if (around)
            node->assembled->block = call_has(node->call, OP_PRODUCT) ? around : BLOCK_INSIDE;
        if (!node->assembled->block)
            find_block(node);
    }
}

enum combination assembly_combination(const struct assembled_call *call, size_t index, struct split *parts)
{
    const struct call *whole = call->node->call;
    const struct place *place = whole->values[index].place;

    *parts = assembled_split(call, index);
    if (parts->group->count == 1 || whole->callee->is_distributed || !split_is_all(parts, VALUE_TENSOR))
        return COMBINED_NOT;
    if (call_has(whole, OP_PRODUCT) && place->section == SECTION_OUTPUT && assembly_reduce(call->assembly, parts))
        return COMBINED_REDUCED;
    return split_guess(parts) != PLACEMENT_COPIED || is_sliced_in(call->block, place) ? COMBINED_SLICES : COMBINED_NOT;
}

/* A NaN or an infinity, then a lack of statistics, and then a mask. */
static unsigned urgency(const struct value *value)
{
    return value_finiteness(value) > SOME_MINUS_INFINITY ? 1 + value_finiteness(value)
           : value_lacks_statistics(value)               ? 2
                                                         : value_finiteness(value);
}

/* False if the lead's part stands as it is. */
static bool combine(const struct assembled_call *call, size_t index, struct value *result)
{
    struct split own = assembled_split(call, index), parts;
    enum combination combination = assembly_combination(call, index, &parts);
    bool is_changed = combination != COMBINED_NOT;

    if (combination == COMBINED_SLICES || (is_changed && split_guess(&parts) != PLACEMENT_COPIED))
        *result = split_join(&parts);
    else
        *result = *split_value(&parts);
    for (size_t i = 0; i < own.group->count; i++) {
        const struct value *part = split_part(&own, i);

        if (part && urgency(part) > urgency(result)) {
            *result = *part;
            is_changed = true;
        }
    }
    return is_changed;
}

/* Each rank's arena serves one share of the calls. */
static void combine_share(void *context, size_t share, unsigned worker)
{
    const struct assembly *assembly = context;
    struct arena *arena = &assembly->grouping.arenas[share];
    size_t count = assembly->tree->dump->call_count, shares = assembly->replica->rank_count;

    (void)worker;
    for (size_t at = count * share / shares; at < count * (share + 1) / shares; at++) {
        const struct node *node = &assembly->tree->nodes[at];
        struct call *call = (struct call *)node->call;
        struct value *values = NULL, result;

        for (size_t i = 0; i < call->value_count; i++) {
            if (!combine(node->assembled, i, &result))
                continue;
            if (!values)
                call->values = values = arena_copy(arena, call->values, call->value_count * sizeof *values);
            if (values[i].form->kind == VALUE_TENSOR)
                value_copy_statistics(arena, &values[i], &result);
            else
                values[i] = result;
        }
    }
}

void assembly_combine(struct assembly *assembly, struct parallel *parallel)
{
    if (assembly->grouping.slice_count == 1)
        return;
    find_blocks(assembly->tree);
    parallel_for(parallel, assembly->replica->rank_count, combine_share, assembly);
}
