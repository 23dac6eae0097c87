/* split.h - how the ranks of a tensor-parallel group hold one value, as far as shapes and statistics tell.
 *
 * Nothing here reads a file. Everything is linear in the number of ranks.
 */
#pragma once

#include "engine/model/tree.h"

/* One rank's share in a call. */
struct member {
    const struct node *node; /* In that rank's own tree. NULL if the rank does not make the call. */
    /* Its value at each place of the group's lead, or NULL if it lists them as the lead does (values_align()). */
    const struct value *const *aligned;
};

/* A call that the tensor-parallel ranks of one stage make together. */
struct call_group {
    const struct node *lead; /* The first member with the most values. */
    struct assembled_call *whole;
    struct call_group *next; /* The same call in a later stage or chunk. */
    uint32_t stage, chunk;
    uint32_t transfers_before, reductions_before; /* In the order of the whole run. */
    uint32_t count, lead_slice;
    bool has_strays; /* Some calls right inside are not the first rank's. */
    struct member members[];
};

/* In the order of a forward pass. The groups may be of two runs. */
static inline int call_groups_compare(const struct call_group *a, const struct call_group *b)
{
    return a->chunk != b->chunk ? COMPARE(a->chunk, b->chunk) : COMPARE(a->stage, b->stage);
}

/* One value of such a call. The ranks' values are its parts. */
struct split {
    const struct call_group *group;
    uint32_t index; /* Among the lead's values. */
    struct placement placement;
};

/* The lead's part. */
static inline const struct value *split_value(const struct split *split)
{
    return &split->group->lead->call->values[split->index];
}

/* NULL if that rank lacks it. */
static inline const struct value *split_part(const struct split *split, size_t slice)
{
    const struct member *member = &split->group->members[slice];

    if (member->aligned)
        return member->aligned[split->index];
    return member->node ? &member->node->call->values[split->index] : NULL;
}

/* For each of the values, that of `other` at the same place or NULL. Returns NULL if that is always the one at the
 * same index. Linear. */
const struct value *const *values_align(struct arena *arena, const struct value *values, size_t count,
                                        const struct call *other);

/* Whether two tensors have the same statistics, but for the order of a sum. */
bool values_agree(const struct value *a, const struct value *b);

/* Whether every rank has a part of that kind. */
bool split_is_all(const struct split *split, enum value_kind kind);

/* The rest takes only splits that are all tensors. */

/* What one run tells by itself: the placement that was recorded, or else whether the parts are copies. */
enum placement_kind split_guess(const struct split *split);

/* The statistics of the parts, taken as slices, in a value that has the first slice's form and no file. */
struct value split_join(const struct split *split);
/* How much a slice counts in the joined Mean: its size over that of the first slice with elements. */
double split_share(const struct split *split, size_t slice);
/* As split_join(), with the shape of the whole. It must be known to be sliced. */
struct value split_whole(struct arena *arena, const struct split *split);

/* One value in two runs. Shapes then tell which side is sliced. */
struct split_pair {
    struct split target, golden;
    bool is_padded; /* The wholes differ in the length of `padded_dim`, and only the shorter one counts. */
    unsigned padded_dim;
};

/* Its padded length depends on the number of ranks. All zeros while both runs have the same. */
struct vocabulary {
    uint64_t target, golden;
};

/* Looks at a weight, in case it has a row for each token. */
void vocabulary_learn(struct vocabulary *vocabulary, const struct split_pair *pair);

/* Sets the placements and the padding. False if no way to split them gives both sides one shape. */
bool split_pair_fit(struct split_pair *pair, const struct vocabulary *vocabulary);

static inline bool split_pair_has(const struct split_pair *pair, enum placement_kind kind)
{
    return pair->target.placement.kind == kind || pair->golden.placement.kind == kind;
}

/* Whether a choice between copies and terms is still to be made (relation.h). There is none where both runs are split
 * alike, since each rank then answers to its counterpart. */
static inline bool split_pair_is_open(const struct split_pair *pair)
{
    return split_pair_has(pair, PLACEMENT_UNKNOWN) && (pair->target.placement.kind != pair->golden.placement.kind ||
                                                       pair->target.group->count != pair->golden.group->count);
}

/* The pair with terms for what was unknown. */
struct split_pair split_pair_as_terms(struct split_pair pair);

/* Parts that each hold the whole are compared one by one. These tell how many such turns there are, and which of a
 * side's parts has its turn. */
size_t split_pair_turns(const struct split_pair *pair);
size_t split_slice_in_turn(const struct split_pair *pair, const struct split *side, size_t turn);
