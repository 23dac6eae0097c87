#include <inttypes.h>
#include <math.h>

#include "engine/diagnose/checkpoint/conversion.h"

enum { VARIANTS_MAX = 8, FACTORS_MAX = 16 };

/* A factor that is this near 1 is a step of weight decay, and no convention. */
#define FACTOR_GAP_LEAST 0.05

/* The links between two families, from golden tensors of one shape. */
struct link_group {
    struct link_variant {
        const struct tensor_link *first;
        size_t count;
    } variants[VARIANTS_MAX];
    const struct link_variant *usual;
    size_t count;
};

struct layout_vote {
    struct judged_checkpoints *judged;
    struct arena arena;
    struct map groups;
    /* What the groups show. The first three count those that agree in themselves. */
    size_t matrices, transposed, reordered, rounded;
    const struct tensor_link *scaled[FACTORS_MAX];
    size_t scaled_count;
};

static bool is_matrix(const struct tensor_link *link)
{
    return link->views->dims > 1 && link->cuts->length != 1 && link->tensors[SIDE_GOLDEN]->stored.shape.dims > 1;
}

static bool is_whole(const struct tensor_link *link)
{
    return link_covers(link, SIDE_TARGET) && link_covers(link, SIDE_GOLDEN);
}

static bool is_scaled(const struct tensor_link *link)
{
    return link->tolerance.factor != 1;
}

static bool factors_agree(const struct tensor_link *a, const struct tensor_link *b)
{
    return is_scaled(a) == is_scaled(b) && (!is_scaled(a) || fabs(a->tolerance.factor / b->tolerance.factor - 1) <=
                                                                 MAX(a->tolerance.roundoff / 4, 1e-5));
}

/* Whether one tensor of that side holds what the other keeps apart by a number: layers, experts or shards. */
static bool gathers(const struct tensor_link *link, enum side side)
{
    return link->tensors[side]->name.number_count < link->tensors[!side]->name.number_count && !link_covers(link, side);
}

static bool views_agree(const struct tensor_link *a, const struct tensor_link *b)
{
    struct tensor_view ours[SIDE_COUNT], theirs[SIDE_COUNT];
    bool agree = true;

    link_simplify(a, SIDE_TARGET, ours);
    link_simplify(b, SIDE_TARGET, theirs);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        const struct stored_tensor *stored = &a->tensors[side]->stored;
        uint64_t period = stored->count;

        /* Shards may differ in size. In a stack, each layer has the same place in its own slice. */
        if (gathers(a, side) && stored->shape.dims <= a->tensors[!side]->stored.shape.dims)
            return true;
        for (uint32_t dim = 0; gathers(a, side) && dim + a->tensors[!side]->stored.shape.dims < stored->shape.dims;
             dim++)
            period /= stored->shape.sizes[dim];
        agree &= ours[side].start % period == theirs[side].start % period && ours[side].dims == theirs[side].dims &&
                 !memcmp(ours[side].sizes, theirs[side].sizes, sizeof ours->sizes) &&
                 !memcmp(ours[side].strides, theirs[side].strides, sizeof ours->strides);
    }
    return agree && shape_equal(a->tensors[SIDE_TARGET]->stored.shape, b->tensors[SIDE_TARGET]->stored.shape);
}

static bool layouts_agree(const struct tensor_link *a, const struct tensor_link *b)
{
    return a->is_transposed == b->is_transposed && a->is_reordered == b->is_reordered && factors_agree(a, b) &&
           views_agree(a, b);
}

static double target_roundoff(const struct tensor_link *link)
{
    return dtypes[link->through == DTYPE_UNKNOWN ? link->tensors[SIDE_TARGET]->stored.dtype : link->through].roundoff;
}

static struct link_group *group_of(struct layout_vote *vote, const struct tensor_link *link)
{
    const struct saved_tensor *golden = link->tensors[SIDE_GOLDEN];
    struct shape shape = golden->stored.shape;
    uint64_t key[] = {str_hash(link->tensors[SIDE_TARGET]->name.family), str_hash(golden->name.family),
                      str_hash((struct str){(const char *)shape.sizes, shape.dims * sizeof *shape.sizes})};
    struct map_entry *entry = map_put_copy(&vote->groups, STR_BYTES(key), NULL);

    return entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(&vote->arena, struct link_group);
}

/* Zeros are laid out in every way. */
static bool votes(const struct tensor_link *link)
{
    return link_holds(link) && (link->difference.sums.golden_square > 0 || !is_whole(link));
}

static void cast_vote(struct layout_vote *vote, const struct tensor_link *link)
{
    struct link_group *group = group_of(vote, link);

    group->count++;
    vote->rounded += link->through != DTYPE_UNKNOWN;
    for (struct link_variant *variant = group->variants; variant < group->variants + VARIANTS_MAX; variant++) {
        variant->first = variant->first ? variant->first : link;
        if (layouts_agree(link, variant->first) && target_roundoff(link) == target_roundoff(variant->first)) {
            variant->count++;
            return;
        }
    }
}

/* Breaks a tie, as between two layers: the one that does as the other families do is right, or else the plainer. */
static double oddness(const struct layout_vote *vote, const struct tensor_link *link)
{
    return (link->is_transposed != (2 * vote->transposed > vote->matrices)) +
           (link->is_reordered != (vote->reordered > 0)) + is_scaled(link) + target_roundoff(link);
}

static void count_votes(struct layout_vote *vote)
{
    for (size_t i = 0; i < vote->groups.count; i++) {
        const struct link_group *group = vote->groups.entries[i].pointer;
        const struct tensor_link *link = group->variants->first;

        if (group->variants->count == group->count && is_matrix(link)) {
            vote->matrices++;
            vote->transposed += link->is_transposed;
            vote->reordered += link->is_reordered;
        }
    }
    for (size_t i = 0; i < vote->groups.count; i++) {
        struct link_group *group = vote->groups.entries[i].pointer;
        const struct link_variant *usual = group->variants;

        for (const struct link_variant *other = usual + 1; other < group->variants + VARIANTS_MAX && other->first;
             other++)
            if (other->count > usual->count ||
                (other->count == usual->count && oddness(vote, other->first) < oddness(vote, usual->first)))
                usual = other;
        group->usual = usual;
        if (usual->count > 1 && is_scaled(usual->first) && vote->scaled_count < FACTORS_MAX)
            vote->scaled[vote->scaled_count++] = usual->first;
    }
}

static bool blame_departure(struct layout_vote *vote, const struct link_group *group, const struct tensor_link *link,
                            struct error *err)
{
    struct judged_checkpoints *judged = vote->judged;
    const struct tensor_link *usual = group->usual->first;
    bool agrees = layouts_agree(link, usual);

    /* A symmetric matrix is its own transpose. */
    if (!agrees && is_whole(link) && is_whole(usual) &&
        shape_equal(link->tensors[SIDE_TARGET]->stored.shape, usual->tensors[SIDE_TARGET]->stored.shape)) {
        struct tensor_link again = *usual;

        memcpy(again.tensors, link->tensors, sizeof again.tensors);
        if (!link_measure(&judged->content->meter, &again, err))
            return false;
        agrees = link_holds(&again) && factors_agree(&again, usual);
    }
    if (agrees && (target_roundoff(link) <= target_roundoff(usual) || !link->difference.elements.unequal))
        return true;
    const char *(*text_of)(struct arena *, const struct tensor_link *) = agrees ? link_text : link_layout_text;
    const char *ours = text_of(judged->arena, link), *theirs = text_of(judged->arena, usual);
    if (strcmp(ours, theirs) == 0)
        BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link,
                   "is laid out in another way than %zu of the %zu tensors like it, such as %s", group->usual->count,
                   group->count, link_label(usual, SIDE_TARGET));
    else
        BLAME_LINK(judged, FAULT(agrees ? CAUSE_PRECISION : CAUSE_PARAMETER, link), link,
                   "is %s, but %zu of the %zu tensors like it %s %s", ours, group->usual->count, group->count,
                   group->usual->count > 1 ? "are" : "is", theirs);
    return true;
}

/* What a tensor does that has no like needs the example of others. */
static bool has_example(const struct layout_vote *vote, const struct tensor_link *link)
{
    const struct paired_tensor *target = link_end(vote->judged->content, link, SIDE_TARGET);
    bool has_factor = !is_scaled(link);
    bool is_meant =
        !target->namesake && !shape_equal(target->tensor->stored.shape, link->tensors[SIDE_GOLDEN]->stored.shape);

    for (size_t i = 0; i < vote->scaled_count; i++)
        has_factor |= factors_agree(link, vote->scaled[i]);
    return has_factor && (link->through == DTYPE_UNKNOWN || vote->rounded > 1) &&
           (!link->is_reordered || link->follows_weight || vote->reordered > 1) &&
           (!link->is_transposed || is_meant || link_is_computed(link) ||
            (vote->transposed > 1 && 2 * vote->transposed >= vote->matrices));
}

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
    return link->views->sizes[0] == 3 || link->views->sizes[1] == 3;
}

/* What every layer does may still be a mistake that the converter makes in each. */
static void check_convention(struct judged_checkpoints *judged, const struct tensor_link *link)
{
    if (is_scaled(link) && (link_is_computed(link) || fabs(link->tolerance.factor - 1) < FACTOR_GAP_LEAST))
        BLAME_LINK(judged, FAULT(link_is_computed(link) ? CAUSE_OUTPUT : CAUSE_PARAMETER, link), link,
                   "is the golden tensor times %.6g", link->tolerance.factor);
    if (link->is_reordered && link->run_length > 1 && !regroups_three(link) && !link->follows_weight)
        BLAME_LINK(judged, DOUBT(CAUSE_PARAMETER, link), link,
                   "has blocks of %" PRIu64 " rows or columns in another order, as heads or shards would be",
                   link->run_length);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        const struct tensor_link *first = link_end(judged->content, link, side)->links;
        uint32_t groups = link->tensors[side]->fused_groups;

        if (link->is_transposed != first->is_transposed && link_holds(first) && !link_covers(link, side) &&
            link->tensors[!side]->name.layer == first->tensors[!side]->name.layer)
            BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link,
                       "is transposed only in part: %s holds %s %s, but %s %s", link_label(link, side),
                       link_label(link, !side), link->is_transposed ? "transposed" : "as it is",
                       link_label(first, !side), first->is_transposed ? "transposed" : "as it is");
        if (groups && !link->tensors[!side]->fused_groups && !link_covers(link, side) && link_covers(link, !side) &&
            count_blocks(link, side) != groups)
            BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link,
                       "is not laid out as Megatron reads it: with its ranks joined, %s holds %s in %" PRIu64
                       " blocks, and not in %u",
                       link_label(link, side), link_label(link, !side), count_blocks(link, side), groups);
    }
}

static bool is_square(const struct tensor_link *link)
{
    struct shape shape = link->tensors[SIDE_GOLDEN]->stored.shape;

    return is_whole(link) && shape.dims == 2 && shape.sizes[0] == shape.sizes[1];
}

/* The matrices of one module. */
struct sibling_layouts {
    size_t oblong[2];                     /* By is_transposed. */
    const struct tensor_link *rotated[2]; /* The queries and the keys. */
};

static struct sibling_layouts *siblings_of(struct map *modules, const struct tensor_link *link)
{
    struct map_entry *entry = map_put(modules, STR_BYTES(link->tensors[SIDE_GOLDEN]->name.siblings), NULL);

    return entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(modules->arena, struct sibling_layouts);
}

/* A shape does not show that a square matrix needs transposing, so converters forget it. */
static void check_siblings(struct layout_vote *vote)
{
    struct map modules;

    map_init(&modules, &vote->arena, 0);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < vote->groups.count; i++) {
            const struct link_group *group = vote->groups.entries[i].pointer;
            const struct tensor_link *link = group->usual->first;
            enum weight_role role = link->tensors[SIDE_GOLDEN]->name.role;
            struct sibling_layouts *siblings = siblings_of(&modules, link);
            bool is_rotary = role == WEIGHT_QUERY || role == WEIGHT_KEY;

            if (!is_matrix(link) || link_is_computed(link) || role == WEIGHT_EMBEDDING || role == WEIGHT_HEAD)
                continue;
            if (pass == 0) {
                siblings->oblong[link->is_transposed] += !is_square(link);
                if (is_rotary)
                    siblings->rotated[role == WEIGHT_KEY] = link;
            } else if (is_square(link) && !siblings->oblong[link->is_transposed] &&
                       siblings->oblong[!link->is_transposed]) {
                BLAME_LINK(vote->judged, DOUBT(CAUSE_PARAMETER, link), link,
                           "is square and %s transposed, unlike the other matrices of its module",
                           link->is_transposed ? "is" : "is not");
            } else if (is_rotary && link->is_reordered && siblings->rotated[role != WEIGHT_KEY] &&
                       !siblings->rotated[role != WEIGHT_KEY]->is_reordered) {
                BLAME_LINK(vote->judged, DOUBT(CAUSE_PARAMETER, link), link,
                           "has interleaved rows, and %s has not, although attention multiplies the two",
                           link_label(siblings->rotated[role != WEIGHT_KEY], SIDE_TARGET));
            }
        }
    }
}

static bool check_link(struct layout_vote *vote, const struct tensor_link *link, struct error *err)
{
    const struct link_group *group = group_of(vote, link);

    if (group->count > 1 && link != group->usual->first && !blame_departure(vote, group, link, err))
        return false;
    check_convention(vote->judged, link);
    if (group->usual->count == 1 && !has_example(vote, link))
        BLAME_LINK(vote->judged, FAULT(CAUSE_PARAMETER, link), link,
                   "is %s, and no other layer shows that this is meant", link_layout_text(vote->judged->arena, link));
    return true;
}

bool conversion_check_layouts(struct judged_checkpoints *judged, struct error *err)
{
    struct layout_vote vote = {.judged = judged};
    bool ok = true;

    map_init(&vote.groups, &vote.arena, 0);
    EACH_TENSOR (target, judged->content, SIDE_TARGET)
        for (const struct tensor_link *link = target->links; link; link = link->next[SIDE_TARGET])
            if (votes(link))
                cast_vote(&vote, link);
    count_votes(&vote);
    EACH_TENSOR (target, judged->content, SIDE_TARGET)
        for (const struct tensor_link *link = target->links; ok && link; link = link->next[SIDE_TARGET])
            ok = !votes(link) || check_link(&vote, link, err);
    check_siblings(&vote);
    arena_free(&vote.arena);
    return ok;
}
