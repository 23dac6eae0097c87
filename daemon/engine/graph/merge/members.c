#include "engine/graph/merge/members.h"

#include "engine/formats/msprobe/labels.h"

enum { REDUCTION_REACH = 16 };

/* Finds an op's values by their places. Members nearly always list them alike, which needs no map. */
struct lookup {
    const struct node *origin;
    size_t next;
    struct map by_suffix;
};

static const struct value *look_up(struct lookup *lookup, struct arena *arena, const struct place *place)
{
    const struct call *call = lookup->origin->call;

    while (lookup->next < call->value_count && call->values[lookup->next].place->section < place->section)
        lookup->next++;
    if (!lookup->by_suffix.arena) {
        if (lookup->next < call->value_count && str_equal(call->values[lookup->next].place->suffix, place->suffix))
            return &call->values[lookup->next++];
        map_init(&lookup->by_suffix, arena, call->value_count);
        for (size_t i = 0; i < call->value_count; i++)
            map_put(&lookup->by_suffix, call->values[i].place->suffix, NULL)->number = i;
    }
    const struct map_entry *entry = map_find(&lookup->by_suffix, place->suffix);
    return entry ? &call->values[entry->number] : NULL;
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

struct piece *calls_pieces(struct arena *arena, const struct node *const *calls, size_t count)
{
    const struct call *op = calls[0]->call;
    size_t value_count = op->value_count;
    struct piece *pieces = arena_alloc(arena, value_count * count * sizeof *pieces);

    for (size_t call = 0; call < count; call++) {
        struct lookup lookup = {.origin = calls[call]};

        for (size_t i = 0; i < value_count; i++)
            pieces[i * count + call] =
                (struct piece){calls[call]->source->dump, look_up(&lookup, arena, op->values[i].place)};
    }
    return pieces;
}

static uint64_t chunk_of(const struct node *call)
{
    uint64_t chunk;

    return str_to_u64(str_segment(call->merge->own_name, 1), &chunk) ? chunk : 0;
}

int calls_compare(const struct node *a, const struct node *b)
{
    uint64_t first = chunk_of(a), second = chunk_of(b);

    if (a->merge->stage != b->merge->stage)
        return COMPARE(a->merge->stage, b->merge->stage);
    return first != second ? COMPARE(first, second) : COMPARE(a->merge->slice, b->merge->slice);
}

bool calls_share_group(const struct node *a, const struct node *b)
{
    return a->merge->stage == b->merge->stage && chunk_of(a) == chunk_of(b);
}

bool node_is_reduced_later(const struct node *node)
{
    for (size_t level = 0; level < 2 && node; level++, node = node->parent) {
        const struct node *later = node->next;

        for (size_t i = 0; later && i < REDUCTION_REACH && later->type == NODE_API; i++, later = later->next)
            if (name_is_reduction(later->label))
                return true;
    }
    return false;
}
