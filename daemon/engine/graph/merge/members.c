#include "engine/graph/merge/members.h"

/* Finds an op's values by their places. Members nearly always list them alike, which needs no map. */
struct lookup {
    const struct node *origin;
    size_t next;
    struct map by_suffix;
};

static const struct value *look_up(struct lookup *lookup, struct arena *arena, const struct place *place)
{
    const struct op *op = lookup->origin->op;

    if (!op)
        return NULL;
    while (lookup->next < op->value_count && op->values[lookup->next].place->section < place->section)
        lookup->next++;
    if (!lookup->by_suffix.arena) {
        if (lookup->next < op->value_count && str_equal(op->values[lookup->next].place->suffix, place->suffix))
            return &op->values[lookup->next++];
        map_init(&lookup->by_suffix, arena, op->value_count);
        for (size_t i = 0; i < op->value_count; i++)
            map_put(&lookup->by_suffix, op->values[i].place->suffix, NULL)->number = i;
    }
    const struct map_entry *entry = map_find(&lookup->by_suffix, place->suffix);
    return entry ? &op->values[entry->number] : NULL;
}

const struct shard *node_shards(struct arena *arena, const struct node *node)
{
    size_t count = node_member_count(node);
    struct shard *shards = arena_alloc(arena, node->value_count * count * sizeof *shards);

    for (size_t member = 0; member < count; member++) {
        struct lookup lookup = {0};

        for (size_t i = 0; i < node->value_count; i++) {
            const struct place *place = node->values[i].place;
            const struct node *origin = node_origin(node_member(node, member), place->section);

            if (origin != lookup.origin)
                lookup = (struct lookup){.origin = origin};
            shards[i * count + member] = (struct shard){origin, look_up(&lookup, arena, place)};
        }
    }
    return shards;
}
