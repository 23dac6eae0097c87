/* The mistakes that converters make in every layer, and that therefore look like a convention. */
#include <inttypes.h>
#include <math.h>

#include "engine/diagnose/checkpoint/conversion.h"

/* A factor that is this near 1 is a step of weight decay, and no convention. */
#define FACTOR_GAP_LEAST 0.05

#define DOUBT_LINK(judged, link, ...) BLAME_LINK(judged, DOUBT(CAUSE_PARAMETER, link), link, __VA_ARGS__)

/* In how many separate blocks that side holds the link's elements. */
static uint64_t count_blocks(const struct tensor_link *link, enum side side)
{
    struct tensor_view views[SIDE_COUNT];
    uint64_t block = 1;

    link_simplify(link, side, views);
    for (unsigned dim = views->dims; dim-- > 0 && views[side].strides[dim] == block;)
        block *= views[side].sizes[dim];
    return view_count(views) / block;
}

/* Queries, keys and values that are ordered by head, against the same three in a row. */
static bool regroups_three(const struct tensor_link *link)
{
    return link->is_reordered && link->run_length > 1 && !link_has_role(link, BIT(WEIGHT_QUERY) | BIT(WEIGHT_KEY)) &&
           (link->views->sizes[0] == 3 || link->views->sizes[1] == 3);
}

static bool is_rotary(enum weight_role role)
{
    return role == WEIGHT_QUERY || role == WEIGHT_KEY;
}

/* Whether its lines are the columns of a matrix in PyTorch's layout. */
static bool moves_inputs(const struct tensor_link *link, enum side side)
{
    const struct saved_tensor *tensor = link->tensors[side];

    return is_rotary(tensor->name.role) && tensor->stored.shape.dims == 2 && link->cuts[side].step != 1 &&
           !link->is_transposed && str_ends_with(tensor->name.plain, STR("weight"));
}

/* Rotary embeddings pair neighbouring rows on one side, and the two halves of each head on the other. */
static void check_interleaving(struct judged_checkpoints *judged, const struct tensor_link *link)
{
    const struct tensor_view *view = link->views;
    uint64_t inner = view->sizes[view->dims - 2], outer = view->sizes[view->dims - 3];
    enum side halves = inner == 2 ? SIDE_GOLDEN : SIDE_TARGET;

    if (inner != 2 && outer != 2)
        DOUBT_LINK(judged, link, "has its rows interleaved, but not in pairs, as they are for rotary embeddings");
    else if (view->dims == 3 && link_has_role(link, BIT(WEIGHT_QUERY)))
        DOUBT_LINK(judged, link, "has its rows interleaved as if it had only one head");
    else if (link_has_role(link, BIT(WEIGHT_QKV)) &&
             (link->head_part || !link_has_role(link, BIT(WEIGHT_QUERY) | BIT(WEIGHT_KEY))))
        DOUBT_LINK(judged, link, "has interleaved rows, and nothing shows that they are only the queries and the keys");
    else if (inner != outer && link->tensors[halves]->name.rotates_neighbours &&
             !link->tensors[!halves]->name.rotates_neighbours)
        DOUBT_LINK(judged, link,
                   "is interleaved the wrong way round, if %s pairs neighbouring rows, as that name usually does",
                   link_label(link, halves));
}

static void check_reordering(struct judged_checkpoints *judged, const struct tensor_link *link)
{
    const unsigned reorderable =
        BIT(WEIGHT_QUERY) | BIT(WEIGHT_KEY) | BIT(WEIGHT_QUERY_NORM) | BIT(WEIGHT_KEY_NORM) | BIT(WEIGHT_QKV);
    bool pairs_gates = link_is_whole(link) && link_has_role(link, BIT(WEIGHT_GATE_UP));

    if (link->run_length > 1 && !regroups_three(link))
        DOUBT_LINK(judged, link,
                   "has blocks of %" PRIu64 " rows or columns in another order, as heads or shards would be",
                   link->run_length);
    else if (!link_is_computed(link) &&
             ((!link_has_role(link, reorderable) && !pairs_gates) || link_has_role(link, BIT(WEIGHT_VALUE)) ||
              moves_inputs(link, SIDE_TARGET) || moves_inputs(link, SIDE_GOLDEN)))
        DOUBT_LINK(judged, link, "is %s, which only the outputs of queries and keys usually are",
                   link_layout_text(judged->arena, link));
    else if (!link_is_computed(link) && !pairs_gates && link->run_length == 1)
        check_interleaving(judged, link);
}

static bool is_fused_part(const struct tensor_link *link, enum side side)
{
    return !link_covers(link, side) && (link_covers(link, !side) || link->qkv_part);
}

/* How that side holds queries, keys and values, as far as the other side shows it. */
static enum qkv_order order_held(const struct tensor_link *link, enum side side)
{
    const struct tensor_name *other = &link->tensors[!side]->name;
    const uint64_t *sizes = link->views->sizes;

    if (is_fused_part(link, side) && (link->qkv_part || is_rotary(other->role))) {
        uint64_t last = link_line_count(link) - 1;

        return link_line(link, side, last) - link_line(link, side, 0) == last ? QKV_IN_A_ROW : QKV_BY_GROUP;
    }
    if (regroups_three(link) && sizes[0] != sizes[1])
        return (sizes[0] == 3) == (side == SIDE_TARGET) ? QKV_IN_A_ROW : QKV_BY_GROUP;
    return link_is_whole(link) && !link->is_reordered ? other->qkv_order : QKV_UNKNOWN;
}

static void check_query_groups(struct judged_checkpoints *judged, const struct tensor_link *link, enum side side)
{
    const struct saved_tensor *own = link->tensors[side];

    if (link->tensors[!side]->fused_groups)
        return;
    if (own->fused_groups && is_fused_part(link, side) && count_blocks(link, side) != own->fused_groups)
        BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link,
                   "is not laid out as Megatron reads it: with its ranks joined, %s holds %s in %" PRIu64
                   " blocks, and not in %u",
                   link_label(link, side), link_label(link, !side), count_blocks(link, side), own->fused_groups);
    if (own->name.qkv_order == QKV_UNKNOWN || own->fused_groups == 1 || !link_is_matrix(link))
        return;
    enum qkv_order held = order_held(link, side);
    if (held == QKV_IN_A_ROW && own->name.qkv_order == QKV_BY_GROUP)
        DOUBT_LINK(
            judged, link,
            "is not fused by query group: %s holds %s in one block, but that name usually goes by head or by group",
            link_label(link, side), link_label(link, !side));
    else if (held == QKV_BY_GROUP && own->name.qkv_order == QKV_IN_A_ROW &&
             (!link_is_whole(link) || link->is_reordered))
        DOUBT_LINK(judged, link,
                   "is fused by head or by group: %s holds %s in several blocks, but that name usually has one",
                   link_label(link, side), link_label(link, !side));
}

/* Whether the kernel of a convolution, which that side has last, has its height and its width swapped. */
static bool flips_kernel(const struct tensor_link *link, enum side side)
{
    struct shape shape = link->tensors[side]->stored.shape;
    struct tensor_view views[SIDE_COUNT];

    if (shape.dims < 4 || !link->is_transposed || !link_is_whole(link) || link_is_computed(link))
        return false;
    uint64_t width = shape.sizes[shape.dims - 1];
    link_simplify(link, side, views);
    const uint64_t *strides = views[!side].strides, *sizes = views->sizes;
    unsigned dims = views->dims;
    return width > 1 && width == shape.sizes[shape.dims - 2] && width < MAX(shape.sizes[0], shape.sizes[1]) &&
           dims > 1 && sizes[dims - 1] == width && strides[dims - 1] == width * strides[dims - 2];
}

void conversion_check_link(struct judged_checkpoints *judged, const struct tensor_link *link)
{
    if (link_is_scaled(link) && (link_is_computed(link) || fabs(link->tolerance.factor - 1) < FACTOR_GAP_LEAST))
        BLAME_LINK(judged, FAULT(link_is_computed(link) ? CAUSE_OUTPUT : CAUSE_PARAMETER, link), link,
                   "is the golden tensor times %.6g", link->tolerance.factor);
    if (link->is_reordered && !link->follows_weight)
        check_reordering(judged, link);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        const struct tensor_link *first = link_end(judged->content, link, side)->links;

        if (link->is_transposed != first->is_transposed && link_holds(first) && !link_covers(link, side) &&
            link->tensors[!side]->name.layer == first->tensors[!side]->name.layer)
            BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link,
                       "is transposed only in part: %s holds %s %s, but %s %s", link_label(link, side),
                       link_label(link, !side), link->is_transposed ? "transposed" : "as it is",
                       link_label(first, !side), first->is_transposed ? "transposed" : "as it is");
        if (flips_kernel(link, side))
            DOUBT_LINK(judged, link, "has the height and the width of its kernel swapped");
        if (link->repeated_lines[side] && link->repeated_lines[side] == link_line_count(link))
            DOUBT_LINK(judged, link, "is repeated as a whole and not head by head, which is right only with one head");
        check_query_groups(judged, link, side);
    }
}

static bool is_square(const struct tensor_link *link)
{
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        const struct stored_tensor *stored = &link->tensors[side]->stored;
        unsigned roots = 0;

        for (uint32_t dim = 0; dim < stored->shape.dims; dim++)
            roots += stored->shape.sizes[dim] == stored->count / stored->shape.sizes[dim];
        if (roots == 2 && link_covers(link, side))
            return true;
    }
    return false;
}

/* A table is looked up and not multiplied, so it has one layout everywhere. */
static bool is_linear(const struct tensor_link *link)
{
    return link_is_matrix(link) && !link_is_computed(link) &&
           !link_has_role(link, BIT(WEIGHT_EMBEDDING) | BIT(WEIGHT_HEAD) | BIT(WEIGHT_POSITIONS));
}

/* Of some families, by is_transposed. */
struct transpositions {
    size_t oblong[2], square[2];
};

static struct transpositions *transpositions_of(struct map *modules, const struct tensor_link *link)
{
    struct map_entry *entry = map_put(modules, STR_BYTES(link->tensors[SIDE_GOLDEN]->name.siblings), NULL);

    return entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(modules->arena, struct transpositions);
}

/* A shape does not show that a square matrix needs transposing, so converters forget it. */
static void check_squares(struct judged_checkpoints *judged, const struct tensor_link *const *usual, size_t count,
                          struct arena *scratch)
{
    struct transpositions model = {0};
    struct map modules;

    map_init(&modules, scratch, 0);
    for (size_t i = 0; i < count; i++) {
        if (!is_linear(usual[i]))
            continue;
        struct transpositions *module = transpositions_of(&modules, usual[i]);
        (is_square(usual[i]) ? module->square : module->oblong)[usual[i]->is_transposed]++;
        /* Experts often have a layout of their own. */
        if (!str_contains(usual[i]->tensors[SIDE_GOLDEN]->name.family, STR("expert")))
            (is_square(usual[i]) ? model.square : model.oblong)[usual[i]->is_transposed]++;
    }
    for (size_t i = 0; i < count; i++) {
        if (!is_linear(usual[i]) || !is_square(usual[i]))
            continue;
        const size_t *module = transpositions_of(&modules, usual[i])->oblong,
                     *all = model.oblong[0] + model.oblong[1] ? model.oblong : model.square;
        bool own = usual[i]->is_transposed, has_siblings = module[0] + module[1] > 0;
        if (link_is_bare(usual[i]) && own)
            continue;
        if (link_is_bare(usual[i]))
            DOUBT_LINK(judged, usual[i],
                       "is square and is not transposed, although only one side's is a layer's weight");
        else if (has_siblings ? !module[own] : all[!own] > all[own] || (own && all[!own] && all[!own] == all[own]))
            DOUBT_LINK(judged, usual[i], "is square and %s transposed, unlike the other matrices of its %s",
                       own ? "is" : "is not", has_siblings ? "module" : "model");
    }
}

static void check_rotation_of(struct judged_checkpoints *judged, const struct tensor_link *link,
                              const struct tensor_link *other, enum side side)
{
    if (link->is_reordered && !other->is_reordered)
        DOUBT_LINK(judged, link, "has interleaved rows, and %s has not, although attention multiplies the two",
                   link_label(other, side));
    else if (link->is_reordered && link_has_role(link, BIT(WEIGHT_QUERY)) && !links_rotate_alike(link, other))
        DOUBT_LINK(judged, link,
                   "has its rows interleaved in another way than %s, although attention multiplies the two",
                   link_label(other, side));
}

/* Attention multiplies queries and keys, so the rows of both must move alike. Where a fault keeps one of them from
 * standing for its family, the same module of another layer does. */
static void check_rotation(struct judged_checkpoints *judged, const struct tensor_link *const *usual, size_t count,
                           struct arena *scratch)
{
    struct map seen;

    map_init(&seen, scratch, 0);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < count; i++) {
            const struct tensor_link *link = usual[i];
            enum side side = is_rotary(link->tensors[SIDE_GOLDEN]->name.role) ? SIDE_GOLDEN : SIDE_TARGET;
            const struct tensor_name *name = &link->tensors[side]->name;
            bool of_keys = (name->role == WEIGHT_KEY) != pass;
            uint64_t in_any_layer[] = {name->siblings, side, of_keys},
                     in_layer[] = {name->siblings, side, of_keys, name->layer};

            if (!is_rotary(name->role) || !is_linear(link) || link->head_part == HEAD_REST)
                continue;
            if (pass == 0) {
                map_put_copy(&seen, STR_BYTES(in_layer), NULL)->number = i;
                map_put_copy(&seen, STR_BYTES(in_any_layer), NULL)->number = i;
                continue;
            }
            const struct map_entry *entry = map_find(&seen, STR_BYTES(in_layer));
            if (entry || (entry = map_find(&seen, STR_BYTES(in_any_layer))))
                check_rotation_of(judged, link, usual[entry->number], side);
        }
    }
}

/* Zeros change nothing only if the tensors that meet them have theirs in the same places. */
static void check_padding(struct judged_checkpoints *judged, const struct tensor_link *const *usual, size_t count,
                          enum side side, struct arena *scratch)
{
    struct map padded, bare_queries;

    map_init(&padded, scratch, 0);
    map_init(&bare_queries, scratch, 0);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < count; i++) {
            const struct tensor_link *link = usual[i];
            const struct paired_tensor *own = link_end(judged->content, link, side);
            const struct tensor_name *name = &own->tensor->name;
            uint64_t module[] = {name->siblings, name->layer}, size[] = {module[0], module[1], own->spare.cut.count};

            if (!own->spare.count && link_has_role(link, BIT(WEIGHT_QUERY)))
                map_put_copy(&bare_queries, STR_BYTES(module), NULL);
            if (!own->spare.count || !name->number_count)
                continue;
            struct map_entry *entry = map_put_copy(&padded, STR_BYTES(size), NULL);
            entry->number = pass ? entry->number : i;
            const struct paired_tensor *other = link_end(judged->content, usual[entry->number], side);
            if (other->spare.first != own->spare.first && other->spare.count == own->spare.count)
                DOUBT_LINK(judged, link, "is padded in other places than %s", other->tensor->label.data);
            else if (link_has_role(link, BIT(WEIGHT_KEY) | BIT(WEIGHT_VALUE)) &&
                     map_find(&bare_queries, STR_BYTES(module)))
                DOUBT_LINK(judged, link, "is padded, but the queries that read it are not");
        }
    }
}

/* Other numbers are right only if the target's code makes up for them, and no tensor shows that. */
static void check_factors(struct judged_checkpoints *judged, const struct tensor_link *const *usual, size_t count)
{
    bool has_offsets = false;

    for (size_t i = 0; i < count; i++)
        has_offsets |= usual[i]->offset != 0;
    for (size_t i = 0; i < count; i++) {
        const struct saved_tensor *golden = usual[i]->tensors[SIDE_GOLDEN];

        if (link_is_scaled(usual[i]) || usual[i]->offset)
            DOUBT_LINK(judged, usual[i], "is %s, which is right only if the target's code makes up for it",
                       link_layout_text(judged->arena, usual[i]));
        else if (has_offsets && tensor_may_be_norm(golden))
            DOUBT_LINK(judged, usual[i], "is as it was, although other norms have an offset of 1");
    }
}

void conversion_check_families(struct judged_checkpoints *judged, const struct tensor_link *const *usual, size_t count)
{
    struct arena scratch = {0};

    check_squares(judged, usual, count, &scratch);
    check_rotation(judged, usual, count, &scratch);
    check_factors(judged, usual, count);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        check_padding(judged, usual, count, side, &scratch);
    arena_free(&scratch);
}
