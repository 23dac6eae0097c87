/* A bias has an element for each row of its weight, and must go where that row went. Its own elements would not tell:
 * they may all be zero, and a bias that stayed in its old order is wrong. The same holds for a norm of queries or keys,
 * and the rows of a head. */
#include <stdlib.h>

#include "engine/pair/content/search.h"

/* By the hash of their owner. */
struct bias_search {
    struct map weights, biases; /* Of the target; of the golden side. */
};

static bool follow_lines(struct arena *arena, const struct tensor_link *weight, struct tensor_link *link)
{
    size_t count = link_line_count(weight);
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
        link.head_part = own->head_part;
        if (is_whole || follow_lines(&scratch, own, &link))
            VECTOR_PUSH(links, link);
    }
    bool ok = !links.count || search_offer(search, bias, links.items, links.count, 0, err);
    free(links.items);
    arena_free(&scratch);
    return ok;
}

/* Files it under its module, and under its layer, because a port may keep the norms outside the attention. */
static void add_sibling(struct map *modules, struct paired_tensor *paired)
{
    const struct tensor_name *name = &paired->tensor->name;

    for (uint64_t by_module = 0; by_module < 2; by_module++) {
        uint64_t key[] = {by_module * name->siblings, name->layer, name->role};
        bool is_taken = map_find(modules, STR_BYTES(key)) != NULL;

        map_put_copy(modules, STR_BYTES(key), NULL)->pointer = is_taken && !by_module ? NULL : paired;
    }
}

static const struct paired_tensor *find_sibling(const struct map *modules, const struct saved_tensor *tensor,
                                                enum weight_role role)
{
    uint64_t in_module[] = {tensor->name.siblings, tensor->name.layer, role},
             in_layer[] = {0, tensor->name.layer, role};
    const struct paired_tensor *found = map_get(modules, STR_BYTES(in_module));

    return found ? found : map_get(modules, STR_BYTES(in_layer));
}

/* Gives the norm's link the order of the weight's first lines. `plain` is a side where the weight is not fused. */
static bool follow_first_lines(struct arena *arena, const struct tensor_link *weight, enum side plain,
                               struct tensor_link *link)
{
    uint64_t size = link->tensors[SIDE_TARGET]->stored.count, starts[SIDE_COUNT] = {0};
    uint32_t *lines[] = {ARENA_ARRAY(arena, uint32_t, size), ARENA_ARRAY(arena, uint32_t, size)};
    size_t count = 0;

    starts[!plain] = link_line(weight, !plain, 0) - link_line(weight, plain, 0);
    for (uint64_t n = 0; n < link_line_count(weight) && count < size; n++) {
        if (link_line(weight, plain, n) >= size)
            continue;
        for (enum side side = 0; side < SIDE_COUNT; side++) {
            uint64_t line = link_line(weight, side, n) - starts[side];

            if (line >= size)
                return false;
            lines[side][count] = (uint32_t)line;
        }
        count++;
    }
    link->cuts[SIDE_TARGET] = link->cuts[SIDE_GOLDEN] = (struct line_cut){1, 1, size};
    if (count)
        link_fit(link, lines, count);
    return count > 0;
}

/* The context has a map for each side, from add_sibling(). */
static bool follow_rotation(struct content_search *search, void *context, size_t index, struct error *err)
{
    const struct map *modules = context;
    struct paired_tensor *norm = search->wanted.items[index];
    const struct saved_tensor *own = norm->tensor;
    enum weight_role role = own->name.role == WEIGHT_QUERY_NORM ? WEIGHT_QUERY : WEIGHT_KEY;
    const struct paired_tensor *weight = find_sibling(&modules[SIDE_TARGET], own, role);

    weight = weight ? weight : find_sibling(&modules[SIDE_TARGET], own, WEIGHT_QKV);
    const struct tensor_link *rows = weight ? weight->links : NULL;
    while (rows && !(rows->is_reordered && link_has_role(rows, BIT(role))))
        rows = rows->next[SIDE_TARGET];
    const struct paired_tensor *golden =
        rows ? find_sibling(&modules[SIDE_GOLDEN], rows->tensors[SIDE_GOLDEN], own->name.role) : NULL;
    if (!golden || (norm->namesake && norm->namesake != golden) || golden->tensor->stored.count != own->stored.count ||
        own->stored.count > rows->cuts->count)
        return true;
    enum side plain = rows->tensors[SIDE_GOLDEN]->name.role == role ? SIDE_GOLDEN : SIDE_TARGET;
    size_t count = rows->head_part == HEAD_ROTARY ? 2 : 1;
    struct tensor_link links[2];
    struct arena scratch = {0};
    bool follows = true;

    for (size_t i = 0; follows && i < count; i++, rows = rows->next[SIDE_TARGET]) {
        links[i] = (struct tensor_link){{own, golden->tensor},
                                        .head_part = rows->head_part,
                                        .is_ambiguous = rows->is_ambiguous,
                                        .follows_weight = true};
        follows = follow_first_lines(&scratch, rows, plain, &links[i]);
    }
    arena_free(&scratch);
    return !follows || search_offer(search, norm, links, count, 0, err);
}

static bool follow_rotations(struct content_search *search)
{
    const unsigned norms = BIT(WEIGHT_QUERY_NORM) | BIT(WEIGHT_KEY_NORM);
    const unsigned sought[SIDE_COUNT] = {BIT(WEIGHT_QUERY) | BIT(WEIGHT_KEY) | BIT(WEIGHT_QKV), norms};
    struct arena scratch = {0};
    struct map modules[SIDE_COUNT];

    search->wanted.count = 0;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        map_init(&modules[side], &scratch, 0);
        EACH_TENSOR (paired, search->content, side) {
            const struct tensor_name *name = &paired->tensor->name;

            if (!takes_part(paired) || !name->is_weight)
                continue;
            if (sought[side] & BIT(name->role))
                add_sibling(&modules[side], paired);
            else if (norms & BIT(name->role))
                VECTOR_PUSH(search->wanted, paired);
        }
    }
    bool ok = search_each(search, search->wanted.count, follow_rotation, modules);
    arena_free(&scratch);
    return ok;
}

static bool follow_biases(struct content_search *search)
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

bool search_follow_weights(struct content_search *search)
{
    /* A norm may have a bias too. */
    return follow_rotations(search) && follow_biases(search);
}
