#include <math.h>

#include "engine/diagnose/checkpoint/conversion.h"

enum { VARIANTS_MAX = 8, FACTORS_MAX = 16 };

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
    size_t matrices, transposed, reordered, rounded, offset;
    size_t kernels, kernels_reshaped; /* Convolutions have a layout of their own, such as channels last. */
    const struct tensor_link *scaled[FACTORS_MAX];
    size_t scaled_count;
};

static bool factors_agree(const struct tensor_link *a, const struct tensor_link *b)
{
    return a->offset == b->offset && link_is_scaled(a) == link_is_scaled(b) &&
           (!link_is_scaled(a) ||
            fabs(a->tolerance.factor / b->tolerance.factor - 1) <= MAX(a->tolerance.roundoff / 4, 1e-5));
}

/* Whether one tensor of that side holds what the other keeps apart by a number: layers, experts or shards. */
static bool gathers(const struct tensor_link *link, enum side side)
{
    return link->tensors[side]->name.number_count < link->tensors[!side]->name.number_count && !link_covers(link, side);
}

/* Shards may differ in size, but not in how they are cut. */
static bool shards_agree(const struct tensor_link *a, const struct tensor_link *b)
{
    return a->cuts->length == b->cuts->length && (a->cuts->step == 1) == (b->cuts->step == 1) &&
           a->is_interleaved == b->is_interleaved && (!a->is_reordered || links_rotate_alike(a, b));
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

        if (gathers(a, side) && stored->shape.dims <= a->tensors[!side]->stored.shape.dims)
            return shards_agree(a, b);
        /* In a stack, each layer has the same place in its own slice. */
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
           !memcmp(a->repeated_lines, b->repeated_lines, sizeof a->repeated_lines) && views_agree(a, b);
}

static double target_roundoff(const struct tensor_link *link)
{
    return dtypes[link->through == DTYPE_UNKNOWN ? link->tensors[SIDE_TARGET]->stored.dtype : link->through].roundoff;
}

static struct link_group *group_of(struct layout_vote *vote, const struct tensor_link *link)
{
    struct shape shape = link->tensors[SIDE_GOLDEN]->stored.shape;
    /* A first part votes with the wholes, so that a layer that was left whole stands out. */
    uint64_t key[] = {str_hash(link_name(link, SIDE_TARGET)->family), str_hash(link_name(link, SIDE_GOLDEN)->family),
                      MAX(link->qkv_part, 1), link->head_part == HEAD_REST,
                      str_hash((struct str){(const char *)shape.sizes, shape.dims * sizeof *shape.sizes})};
    struct map_entry *entry = map_put_copy(&vote->groups, STR_BYTES(key), NULL);

    return entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(&vote->arena, struct link_group);
}

/* Zeros are laid out in every way. */
static bool votes(const struct tensor_link *link)
{
    return link_holds(link) && (link->difference.sums.golden_square > 0 || !link_is_whole(link));
}

static bool is_kernel(const struct tensor_link *link)
{
    const struct saved_tensor *golden = link->tensors[SIDE_GOLDEN];

    return golden->name.is_weight && golden->stored.shape.dims > 2 && link_is_whole(link);
}

static bool changes_shape(const struct tensor_link *link)
{
    return !shape_equal(link->tensors[SIDE_TARGET]->stored.shape, link->tensors[SIDE_GOLDEN]->stored.shape);
}

static void cast_vote(struct layout_vote *vote, const struct tensor_link *link)
{
    struct link_group *group = group_of(vote, link);

    group->count++;
    vote->kernels += is_kernel(link);
    vote->kernels_reshaped += is_kernel(link) && changes_shape(link);
    vote->offset += link->offset != 0;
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
           (link->is_reordered != (vote->reordered > 0)) + link_is_scaled(link) + (link->offset != 0) +
           target_roundoff(link);
}

static void count_votes(struct layout_vote *vote)
{
    for (size_t i = 0; i < vote->groups.count; i++) {
        const struct link_group *group = vote->groups.entries[i].pointer;
        const struct tensor_link *link = group->variants->first;

        if (group->variants->count == group->count && link_is_matrix(link)) {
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
        if (usual->count > 1 && link_is_scaled(usual->first) && vote->scaled_count < FACTORS_MAX)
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
    if (!agrees && link_is_whole(link) && link_is_whole(usual) &&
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
    bool has_factor = !link_is_scaled(link);
    bool is_meant =
        link_is_bare(link) ||
        (changes_shape(link) && (!target->namesake || (is_kernel(link) && 2 * vote->kernels_reshaped > vote->kernels)));

    for (size_t i = 0; i < vote->scaled_count; i++)
        has_factor |= factors_agree(link, vote->scaled[i]);
    return has_factor && (!link->offset || vote->offset > 1) && (link->through == DTYPE_UNKNOWN || vote->rounded > 1) &&
           (!link->is_reordered || link->follows_weight || vote->reordered > 1) &&
           (!link->is_transposed || is_meant || link_is_computed(link) ||
            (vote->transposed > 1 && 2 * vote->transposed >= vote->matrices));
}

static bool check_link(struct layout_vote *vote, const struct tensor_link *link, struct error *err)
{
    const struct link_group *group = group_of(vote, link);

    if (group->count > 1 && link != group->usual->first && !blame_departure(vote, group, link, err))
        return false;
    conversion_check_link(vote->judged, link);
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
    const struct tensor_link **usual = ARENA_ARRAY(&vote.arena, const struct tensor_link *, vote.groups.count);
    for (size_t i = 0; i < vote.groups.count; i++)
        usual[i] = ((const struct link_group *)vote.groups.entries[i].pointer)->usual->first;
    conversion_check_families(judged, usual, vote.groups.count);
    arena_free(&vote.arena);
    return ok;
}
