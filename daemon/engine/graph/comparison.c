#include "engine/graph/comparison.h"

#include "engine/report/parameters.h"

/* The golden values that no target value has taken yet. */
struct partners {
    const struct node *node;
    size_t next;
};

/* Parameters pair by their position in their section, never by key. NULL when the section has run out. */
static const struct value *take_partner(struct partners *partners, const struct value *target)
{
    const struct node *node = partners->node;
    enum section section = target->place->section;

    while (partners->next < node->value_count && node->values[partners->next].place->section < section)
        partners->next++;
    if (partners->next == node->value_count || node->values[partners->next].place->section != section)
        return NULL;
    return &node->values[partners->next++];
}

void nodes_pair_values(struct arena *arena, const struct node *node, const struct node *match, struct line *lines)
{
    struct partners partners = {.node = match};

    for (size_t i = 0; match && i < node->value_count; i++) {
        const struct value *target = &node->values[i], *golden = take_partner(&partners, target);

        lines[i] = (struct line){.name = parameter_key(arena, node, target),
                                 .target = target,
                                 .golden = golden,
                                 .target_call = node->call,
                                 .golden_call = match->call};
        if (golden)
            lines[i].golden_name = parameter_key(arena, match, golden);
    }
}

uint64_t graph_tensor_bytes(const struct tree *target)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < target->count; i++) {
        const struct node *node = target->order[i];
        struct partners partners = {.node = node->match};

        for (size_t k = 0; k < node_line_count(node); k++)
            bytes += tensor_line_bytes(&node->values[k], take_partner(&partners, &node->values[k]));
    }
    return bytes;
}
