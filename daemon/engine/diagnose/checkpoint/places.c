/* Content pairs a renamed tensor with whatever it holds, so a swap looks like any other renaming. What is left of the
 * names tells them apart: numbers keep their order, and a family keeps its role. */
#include <stdlib.h>

#include "engine/diagnose/checkpoint/conversion.h"
#include "engine/formats/checkpoint/checkpoint.h"

/* Fewer layers in reverse order are also two that are swapped. */
enum { BACKWARD_LEAST = 4 };

/* Whether only its elements have chosen the golden tensor, and they could not have chosen another. */
static bool is_telling(const struct content_pairing *content, const struct tensor_link *link)
{
    const struct paired_tensor *target = link_end(content, link, SIDE_TARGET);

    return link_holds(link) && !link->is_ambiguous &&
           (target->namesake != link_end(content, link, SIDE_GOLDEN) || target->links->next[SIDE_TARGET]);
}

struct placed_link {
    const struct tensor_link *link;
    uint64_t row;    /* A hash of its families, and of all the target's numbers but one. */
    uint32_t number; /* That one. */
    uint32_t golden_numbers[NAME_NUMBERS_MAX];
};

static int order_in_target(const void *first, const void *second)
{
    const struct placed_link *a = first, *b = second;

    if (a->row != b->row || a->number != b->number)
        return a->row != b->row ? COMPARE(a->row, b->row) : COMPARE(a->number, b->number);
    return a->link->tensors[SIDE_TARGET] != b->link->tensors[SIDE_TARGET]
               ? COMPARE(a->link->tensors[SIDE_TARGET], b->link->tensors[SIDE_TARGET])
               : COMPARE(a->link->views->start, b->link->views->start);
}

static int order_in_golden(const void *first, const void *second)
{
    const struct placed_link *a = first, *b = second;
    const uint32_t *ours = a->golden_numbers, *theirs = b->golden_numbers;
    uint64_t our_start = a->link->views[SIDE_GOLDEN].start, their_start = b->link->views[SIDE_GOLDEN].start;

    for (size_t i = 0; a->row == b->row && i < NAME_NUMBERS_MAX; i++)
        if (ours[i] != theirs[i])
            return COMPARE(ours[i], theirs[i]);
    return a->row == b->row && our_start != their_start ? COMPARE(our_start, their_start)
                                                        : order_in_target(first, second);
}

static const char *source_text(struct arena *arena, const struct tensor_link *link)
{
    if (link_covers(link, SIDE_GOLDEN))
        return link_label(link, SIDE_GOLDEN);
    return arena_printf(arena, "the part of %s with %s", link_label(link, SIDE_GOLDEN),
                        lines_text(arena, link->tensors[SIDE_GOLDEN], link->cuts[SIDE_GOLDEN],
                                   link->run_starts[SIDE_GOLDEN], link->run_length))
        .data;
}

/* Whether its parts are from files or ranks, whose number stands before the layer's. */
static bool joins_first_number(const struct paired_tensor *target)
{
    const struct tensor_link *link = target->links;

    if (!link || !link_name(link, SIDE_TARGET)->number_count)
        return false;
    const struct tensor_name *first = link_name(link, SIDE_GOLDEN);
    while ((link = link->next[SIDE_TARGET]))
        if (str_equal(link_name(link, SIDE_GOLDEN)->family, first->family))
            return link_name(link, SIDE_GOLDEN)->numbers[0] != first->numbers[0];
    return false;
}

static struct placed_link place_link(const struct tensor_link *link, uint32_t axis, bool first_counts_last)
{
    struct tensor_name name = *link_name(link, SIDE_TARGET);
    const struct tensor_name *golden = link_name(link, SIDE_GOLDEN);
    struct placed_link placed = {link, .number = name.numbers[axis]};

    name.numbers[axis] = 0;
    uint64_t key[] = {str_hash(name.family), str_hash(golden->family), str_hash(STR_BYTES(name.numbers))};
    placed.row = str_hash(STR_BYTES(key));
    for (uint32_t i = 0; i < golden->number_count; i++)
        placed.golden_numbers[i] = golden->numbers[(i + first_counts_last) % golden->number_count];
    return placed;
}

/* Both lists are sorted. Returns the length of the row at `first`, and whether its layers are numbered backward. */
static size_t measure_row(const struct placed_link *ours, const struct placed_link *theirs, size_t first, size_t count,
                          bool *is_backward)
{
    size_t end = first;

    while (end < count && ours[end].row == ours[first].row)
        end++;
    *is_backward = true;
    for (size_t i = first; i < end; i++) {
        const struct tensor_link *link = ours[i].link;

        *is_backward &= link == theirs[end - 1 - (i - first)].link &&
                        (i == first || ours[i].number != ours[i - 1].number) &&
                        link_name(link, SIDE_TARGET)->number_count == link_name(link, SIDE_GOLDEN)->number_count;
    }
    return end - first;
}

static const char duplicate_rule[] = "holds the golden %s, and so does %s";

static bool repeats_another(const struct judged_checkpoints *judged, const struct paired_tensor *target)
{
    return finding_of(judged, target, SIDE_TARGET)->rule == duplicate_rule;
}

/* With one of the target's numbers rising, and the others fixed, the golden numbers must rise too. */
static void check_order(struct judged_checkpoints *judged, uint32_t axis)
{
    VECTOR(struct placed_link) ours = {0}, theirs = {0};

    EACH_TENSOR (target, judged->content, SIDE_TARGET) {
        bool first_counts_last = joins_first_number(target);

        /* A layer that is there twice would push the right ones out of their places. */
        if (repeats_another(judged, target))
            continue;
        for (const struct tensor_link *link = target->links; link; link = link->next[SIDE_TARGET]) {
            if (axis < MAX(link_name(link, SIDE_TARGET)->number_count, 1) && is_telling(judged->content, link)) {
                VECTOR_PUSH(ours, place_link(link, axis, first_counts_last));
                VECTOR_PUSH(theirs, ours.items[ours.count - 1]);
            }
        }
    }
    VECTOR_SORT(ours, order_in_target);
    VECTOR_SORT(theirs, order_in_golden);
    bool is_backward, counts_backward = false;
    for (size_t first = 0, length; first < ours.count; first += length) {
        length = measure_row(ours.items, theirs.items, first, ours.count, &is_backward);
        counts_backward |= is_backward && length >= BACKWARD_LEAST;
    }
    for (size_t i = 0, end = 0; i < ours.count; i++) {
        const struct tensor_link *link = ours.items[i].link;

        if (i == end)
            end += measure_row(ours.items, theirs.items, i, ours.count, &is_backward);
        if (link == theirs.items[i].link)
            continue;
        if (counts_backward && is_backward)
            BLAME_LINK(judged, DOUBT(CAUSE_PARAMETER, link), link, "is numbered backward: it holds %s",
                       source_text(judged->arena, link));
        else
            BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link,
                       "is swapped: it holds %s, where the order of the numbers puts %s",
                       source_text(judged->arena, link), source_text(judged->arena, theirs.items[i].link));
    }
    free(ours.items);
    free(theirs.items);
}

/* How often the tensors of one family are whole tensors of another. */
struct family_pair {
    const struct tensor_link *first;
    size_t count;
};

static struct family_pair *family_pair_of(struct map *pairs, const struct tensor_link *link)
{
    uint64_t key[] = {str_hash(link_name(link, SIDE_TARGET)->family), str_hash(link_name(link, SIDE_GOLDEN)->family)};
    struct map_entry *entry = map_put_copy(pairs, STR_BYTES(key), NULL);

    return entry->pointer = entry->pointer
                                ? entry->pointer
                                : arena_copy(pairs->arena, &(struct family_pair){link, 0}, sizeof(struct family_pair));
}

static bool is_renamed_whole(const struct content_pairing *content, const struct tensor_link *link)
{
    return link && is_telling(content, link) && link_covers(link, SIDE_TARGET) && link_covers(link, SIDE_GOLDEN);
}

/* Two families have swapped tensors in one layer if each has another partner in the others. */
static void check_families(struct judged_checkpoints *judged, struct arena *scratch)
{
    struct map pairs, usual[SIDE_COUNT];

    map_init(&pairs, scratch, 0);
    EACH_TENSOR (target, judged->content, SIDE_TARGET)
        if (is_renamed_whole(judged->content, target->links))
            family_pair_of(&pairs, target->links)->count++;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        map_init(&usual[side], scratch, pairs.count);
        for (size_t i = 0; i < pairs.count; i++) {
            struct family_pair *pair = pairs.entries[i].pointer;
            struct map_entry *entry = map_put(&usual[side], link_name(pair->first, side)->family, NULL);

            if (!entry->pointer || pair->count > ((const struct family_pair *)entry->pointer)->count)
                entry->pointer = pair;
        }
    }
    EACH_TENSOR (target, judged->content, SIDE_TARGET) {
        const struct tensor_link *link = target->links;

        if (!is_renamed_whole(judged->content, link))
            continue;
        const struct family_pair *own = family_pair_of(&pairs, link),
                                 *ours = map_get(&usual[SIDE_TARGET], link_name(link, SIDE_TARGET)->family);
        const struct tensor_name *golden = link_name(link, SIDE_GOLDEN);
        if (ours != own && (map_get(&usual[SIDE_GOLDEN], golden->family) != own ||
                            (!golden->number_count && ours->first->tensors[SIDE_GOLDEN]->name.number_count)))
            BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link, "is swapped: it holds %s, while %s holds %s",
                       link_label(link, SIDE_GOLDEN), link_label(ours->first, SIDE_TARGET),
                       link_label(ours->first, SIDE_GOLDEN));
    }
}

static bool is_simple_role(enum weight_role role)
{
    return role != WEIGHT_UNKNOWN && role < WEIGHT_QKV;
}

static bool swaps_bias(const struct tensor_link *link)
{
    const struct saved_tensor *ours = link->tensors[SIDE_TARGET], *theirs = link->tensors[SIDE_GOLDEN];

    return ours->name.is_parameter && theirs->name.is_parameter && ours->name.is_bias != theirs->name.is_bias &&
           ours->stored.shape.dims == 1 && theirs->stored.shape.dims == 1;
}

/* Keys in the place of values are wrong, even in every layer. A name that models disagree about counts only if the two
 * roles have traded places. */
static void check_roles(struct judged_checkpoints *judged)
{
    bool golden_has[WEIGHT_ROLE_COUNT] = {0}, holds[WEIGHT_ROLE_COUNT][WEIGHT_ROLE_COUNT] = {0};

    EACH_TENSOR (golden, judged->content, SIDE_GOLDEN)
        golden_has[golden->tensor->name.role] |= !golden->twin;
    for (int pass = 0; pass < 2; pass++) {
        EACH_TENSOR (target, judged->content, SIDE_TARGET) {
            const struct tensor_link *link = target->links;

            if (!link || !is_telling(judged->content, link) || link_is_computed(link))
                continue;
            enum weight_role ours = target->tensor->name.role, theirs = link->tensors[SIDE_GOLDEN]->name.role;
            bool is_other_role = ours != theirs && is_simple_role(ours) && is_simple_role(theirs) &&
                                 (MAX(ours, theirs) < WEIGHT_GATE ? golden_has[ours] : holds[theirs][ours]);
            holds[ours][theirs] = true;
            if (pass == 1 && (is_other_role || swaps_bias(link)))
                BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link,
                           "is swapped: it holds %s, whose name tells of another role", link_label(link, SIDE_GOLDEN));
        }
    }
}

static struct name_opposites opposites_of(struct map *families, const struct saved_tensor *tensor)
{
    if (!tensor->name.number_count) /* It is its family's only one. */
        return tensor_name_opposites(tensor->name.family);
    struct map_entry *entry = map_put(families, tensor->name.family, NULL);

    if (!entry->pointer) {
        struct name_opposites found = tensor_name_opposites(tensor->name.family);

        entry->pointer = arena_copy(families->arena, &found, sizeof found);
    }
    return *(const struct name_opposites *)entry->pointer;
}

/* One name's "post_attention" is another's "pre_mlp". So opposites count only if tensors of one size have traded them.
 */
static void check_opposites(struct judged_checkpoints *judged, struct arena *scratch)
{
    struct map families, sizes;

    map_init(&families, scratch, 0);
    map_init(&sizes, scratch, 0);
    for (int pass = 0; pass < 2 && (pass == 0 || sizes.count); pass++) {
        EACH_TENSOR (target, judged->content, SIDE_TARGET) {
            const struct tensor_link *link = target->links;

            if (!link || !is_telling(judged->content, link) || link_is_computed(link))
                continue;
            struct name_opposites ours = opposites_of(&families, target->tensor);
            if (!ours.first && !ours.second)
                continue;
            struct name_opposites theirs = opposites_of(&families, link->tensors[SIDE_GOLDEN]);
            struct name_opposites crossed = {ours.first & theirs.second, ours.second & theirs.first};
            if (!crossed.first && !crossed.second)
                continue;
            struct map_entry *entry = map_put(&sizes, STR_BYTES(link->difference.count), NULL);
            struct name_opposites *seen = entry->pointer =
                entry->pointer ? entry->pointer : ARENA_NEW(scratch, struct name_opposites);
            seen->first |= crossed.first;
            seen->second |= crossed.second;
            if (pass == 1 && ((crossed.first & seen->second) || (crossed.second & seen->first)))
                BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link,
                           "is swapped: it holds %s, whose name tells the opposite", link_label(link, SIDE_GOLDEN));
        }
    }
}

static void check_fused_order(struct judged_checkpoints *judged, const struct paired_tensor *fused, enum side side)
{
    const struct tensor_link *firsts[WEIGHT_ROLE_COUNT] = {0};

    for (const struct tensor_link *link = fused->links; link; link = link->next[side]) {
        const struct tensor_link **first = &firsts[link->tensors[!side]->name.role];

        if (is_telling(judged->content, link) && (!*first || link->views[side].start < (*first)->views[side].start))
            *first = link;
    }
    for (enum weight_role role = WEIGHT_QUERY; role < WEIGHT_UP; role++) {
        const struct tensor_link *link = firsts[role], *next = firsts[role + 1];

        /* A few models do fuse them in another order. Megatron does not. */
        struct tensor_finding finding =
            fused->tensor->fused_groups ? FAULT(CAUSE_PARAMETER, link) : DOUBT(CAUSE_PARAMETER, link);
        if (role != WEIGHT_VALUE && link && next && next->views[side].start < link->views[side].start)
            BLAME_LINK(judged, finding, link, "is not fused in the usual order: %s holds %s before %s",
                       link_label(link, side), link_label(next, !side), link_label(link, !side));
    }
}

/* Several target tensors may hold one golden tensor if they are tied. */
static void check_duplicates(struct judged_checkpoints *judged, const struct paired_tensor *golden)
{
    const struct tensor_link *owner = NULL;

    for (const struct tensor_link *link = golden->links; link; link = link->next[SIDE_GOLDEN])
        if (link_covers(link, SIDE_GOLDEN) &&
            (!owner || (link->tensors[SIDE_TARGET]->name.layer == golden->tensor->name.layer &&
                        owner->tensors[SIDE_TARGET]->name.layer != golden->tensor->name.layer)))
            owner = link;
    for (const struct tensor_link *link = golden->links; owner && link; link = link->next[SIDE_GOLDEN])
        if (link != owner && link_holds(link) && link_end(judged->content, link, SIDE_TARGET)->namesake != golden &&
            !tensors_may_be_tied(link->tensors[SIDE_TARGET], owner->tensors[SIDE_TARGET], golden->tensor))
            BLAME_LINK(judged, FAULT(CAUSE_PARAMETER, link), link, duplicate_rule, golden->tensor->label.data,
                       link_label(owner, SIDE_TARGET));
}

void conversion_check_places(struct judged_checkpoints *judged)
{
    struct arena scratch = {0};

    EACH_TENSOR (golden, judged->content, SIDE_GOLDEN)
        check_duplicates(judged, golden);
    for (uint32_t axis = 0; axis < NAME_NUMBERS_MAX; axis++)
        check_order(judged, axis);
    check_roles(judged);
    check_opposites(judged, &scratch);
    check_families(judged, &scratch);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        EACH_TENSOR (paired, judged->content, side)
            if (paired->links && paired->links->next[side])
                check_fused_order(judged, paired, side);
    arena_free(&scratch);
}
