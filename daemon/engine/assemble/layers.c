#include "engine/assemble/layers.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "engine/formats/spelling.h"

/* A module in a layer, on one rank. */
struct layered {
    size_t list;  /* Numbers its list of layers, which all stages and chunks share. */
    size_t place; /* Of its stage and chunk, in the order of a forward pass. */
    const struct callee **callee;
};

struct numbering {
    struct arena *arena, scratch;
    size_t stage_count, chunk_count;
    struct map callees, lists;
    VECTOR(struct layered) layered;
};

static const struct callee *intern(struct numbering *numbering, struct callee callee)
{
    struct map_entry *entry = map_put(&numbering->callees, callee.label, NULL);

    callee.index = (uint32_t)numbering->callees.count - 1;
    if (!entry->pointer)
        entry->pointer = arena_copy(numbering->arena, &callee, sizeof callee);
    return entry->pointer;
}

static struct callee renumbered(const struct numbering *numbering, struct arena *arena, const struct callee *callee,
                                uint64_t layer)
{
    return callee_renumbered(arena, callee, callee->chunk < numbering->chunk_count ? 0 : callee->chunk, layer);
}

static void take_callee(struct numbering *numbering, const struct callee **callee, size_t stage)
{
    const struct callee *own = *callee;
    bool added;

    if (numbering->stage_count == 1 || own->layer == NO_INDEX) {
        *callee = intern(numbering, renumbered(numbering, numbering->arena, own, own->layer));
        return;
    }
    size_t chunk = own->chunk < numbering->chunk_count ? own->chunk : 0;
    struct map_entry *list =
        map_put(&numbering->lists, renumbered(numbering, &numbering->scratch, own, 0).layer_path, &added);
    if (added)
        list->number = numbering->lists.count;
    VECTOR_PUSH(numbering->layered, (struct layered){list->number, chunk * numbering->stage_count + stage, callee});
}

static int compare_layered(const void *first, const void *second)
{
    const struct layered *a = first, *b = second;

    if (a->list != b->list)
        return COMPARE(a->list, b->list);
    return a->place != b->place ? COMPARE(a->place, b->place) : COMPARE((*a->callee)->layer, (*b->callee)->layer);
}

static void number_through(struct numbering *numbering)
{
    uint64_t offset = 0, end = 0;

    VECTOR_SORT(numbering->layered, compare_layered);
    for (size_t i = 0; i < numbering->layered.count; i++) {
        const struct layered *module = &numbering->layered.items[i];
        const struct callee *own = *module->callee;

        if (i == 0 || module->list != module[-1].list)
            offset = 0;
        else if (module->place != module[-1].place)
            offset = own->layer < end ? end : 0;
        end = offset + own->layer + 1;
        *module->callee = intern(numbering, renumbered(numbering, numbering->arena, own, offset + own->layer));
    }
}

const struct callee ***layers_number(const struct grouping *grouping, size_t *count)
{
    struct arena *arena = grouping->arenas;
    struct tree *const *ranks = grouping->ranks;
    size_t stage_count = grouping->stage_count, rank_count = grouping->slice_count * stage_count;
    struct numbering numbering = {.arena = arena, .stage_count = stage_count, .chunk_count = grouping->chunk_count};
    const struct callee ***tables = ARENA_ARRAY(arena, const struct callee **, rank_count);

    map_init(&numbering.callees, &numbering.scratch, ranks[0]->callee_count);
    map_init(&numbering.lists, &numbering.scratch, 0);
    for (size_t rank = 0; rank < rank_count; rank++) {
        tables[rank] = ARENA_ARRAY(arena, const struct callee *, ranks[rank]->callee_count);
        for (size_t i = 0; i < ranks[rank]->count; i++) {
            const struct callee *own = ranks[rank]->order[i]->call->callee;

            if (own->index != NO_INDEX && !tables[rank][own->index]) {
                tables[rank][own->index] = own;
                take_callee(&numbering, &tables[rank][own->index], rank % stage_count);
            }
        }
    }
    number_through(&numbering);
    *count = numbering.callees.count;
    free(numbering.layered.items);
    arena_free(&numbering.scratch);
    return tables;
}
