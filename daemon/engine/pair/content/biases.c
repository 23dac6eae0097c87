/* A bias has an element for each row of its weight, and must go where that row went. Its own elements would not tell:
 * they may all be zero, and a bias that stayed in its old order is wrong. */
#include <stdlib.h>

#include "engine/pair/content/search.h"

/* By the hash of their owner. */
struct bias_search {
    struct map weights, biases; /* Of the target; of the golden side. */
};

static bool follow_lines(struct arena *arena, const struct tensor_link *weight, struct tensor_link *link)
{
    size_t count = view_count(weight->views) / weight->cuts->length;
    uint32_t *lines[SIDE_COUNT];

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        if (link->tensors[side]->stored.count != weight->cuts[side].count)
            return false;
        link->cuts[side] = (struct line_cut){1, 1, weight->cuts[side].count};
        lines[side] = ARENA_ARRAY(arena, uint32_t, count);
        for (size_t n = 0; n < count; n++)
            lines[side][n] = (uint32_t)link_line(weight, side, n);
    }
    link_fit(link, lines, count);
    /* The columns of a square matrix may be its inputs. */
    link->follows_weight = weight->cuts[SIDE_TARGET].step == 1 || weight->cuts[SIDE_GOLDEN].step == 1;
    return true;
}

static bool follow_weight(struct content_search *search, void *context, size_t index, struct error *err)
{
    const struct bias_search *owners = context;
    struct paired_tensor *bias = search->wanted.items[index];
    const struct paired_tensor *weight = map_get(&owners->weights, STR_BYTES(bias->tensor->name.owner));
    VECTOR(struct tensor_link) links = {0};
    struct arena scratch = {0};

    for (const struct tensor_link *own = weight ? weight->links : NULL; own; own = own->next[SIDE_TARGET]) {
        const struct paired_tensor *golden = map_get(&owners->biases, STR_BYTES(own->tensors[SIDE_GOLDEN]->name.owner));
        bool is_whole = link_covers(own, SIDE_TARGET) && link_covers(own, SIDE_GOLDEN) && !own->is_interleaved;

        if (!golden || own->is_misplaced ||
            (is_whole &&
             (bias->namesake || own->is_ambiguous || golden->tensor->stored.count != bias->tensor->stored.count)))
            continue;
        struct tensor_link link = is_whole ? link_of_wholes(bias->tensor, golden->tensor)
                                           : (struct tensor_link){.tensors = {bias->tensor, golden->tensor}};
        link.follows_weight = is_whole;
        link.is_ambiguous = own->is_ambiguous;
        link.qkv_part = own->qkv_part;
        if (is_whole || follow_lines(&scratch, own, &link))
            VECTOR_PUSH(links, link);
    }
    bool ok = !links.count || search_offer(search, bias, links.items, links.count, 0, err);
    free(links.items);
    arena_free(&scratch);
    return ok;
}

bool search_follow_weights(struct content_search *search)
{
    struct arena scratch = {0};
    struct bias_search owners;

    map_init(&owners.weights, &scratch, 0);
    map_init(&owners.biases, &scratch, 0);
    search->wanted.count = 0;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (size_t i = 0; i < search->content->counts[side]; i++) {
            struct paired_tensor *paired = &search->content->tensors[side][i];
            const struct tensor_name *name = &paired->tensor->name;

            if (takes_part(paired) && name->is_bias && side == SIDE_TARGET)
                VECTOR_PUSH(search->wanted, paired);
            else if (takes_part(paired) && (side == SIDE_TARGET ? name->is_weight : name->is_bias))
                map_put(side == SIDE_TARGET ? &owners.weights : &owners.biases, STR_BYTES(name->owner), NULL)->pointer =
                    paired;
        }
    }
    bool ok = search_each(search, search->wanted.count, follow_weight, &owners);
    arena_free(&scratch);
    return ok;
}
