/* split.h - how the ranks of two tensor-parallel groups hold one value, as far as shapes and statistics tell.
 *
 * Nothing here reads a file. Everything is linear in the number of ranks.
 */
#pragma once

#include "engine/formats/msprobe/leaf.h"
#include "engine/model/dump.h"

/* One rank's value, and the dump that has its file. */
struct piece {
    const struct dump *dump;
    const struct value *value;
};

enum split_kind {
    SPLIT_COPIES, /* Each rank has the whole, with the same statistics. A lone rank too. */
    SPLIT_SLICES,
    /* The whole shape but unlike numbers: copies of which some are wrong, or terms. Where the value lies in the
     * model tells which, so the caller decides. */
    SPLIT_UNLIKE,
    SPLIT_TERMS, /* Partial sums. */
};

struct split {
    const struct piece *pieces;
    size_t count;
    enum split_kind kind;
    unsigned dim; /* Of slices. */
};

struct split_pair {
    struct split target, golden;
    bool is_padded; /* The wholes differ in the length of `padded_dim`, and only the shorter one counts. */
    unsigned padded_dim;
};

/* Whether each of the group's `slices` ranks has a tensor in it. */
bool split_is_on_every_rank(const struct split *split, size_t slices);

/* Its padded length depends on the number of ranks. All zeros while both runs have the same. */
struct vocabulary {
    uint64_t target, golden;
};

/* Looks at a value of the module with this name, in case it is a weight with a row for each token. */
void vocabulary_learn(struct vocabulary *vocabulary, struct str module, const struct split_pair *pair);

/* Sets all but the pieces, which must be tensors. False if no way to split them gives both sides one shape. */
bool split_pair_fit(struct split_pair *pair, struct str op_name, const struct vocabulary *vocabulary);

/* Both runs are split alike, so each rank answers to its counterpart whatever the relation is. */
static inline bool split_pair_is_parallel(const struct split_pair *pair)
{
    return pair->target.kind == SPLIT_UNLIKE && pair->golden.kind == SPLIT_UNLIKE &&
           pair->target.count == pair->golden.count;
}

static inline bool split_pair_has(const struct split_pair *pair, enum split_kind kind)
{
    return pair->target.kind == kind || pair->golden.kind == kind;
}

/* Whether the caller has to choose between copies and terms. */
static inline bool split_pair_is_open(const struct split_pair *pair)
{
    return split_pair_has(pair, SPLIT_UNLIKE) && !split_pair_is_parallel(pair);
}

/* The pair with terms for what was unlike. */
struct split_pair split_pair_as_terms(struct split_pair pair);

/* Pieces that each hold the whole are compared one by one. These tell how many such turns there are, and which of a
 * side's pieces has its turn. */
size_t split_pair_turns(const struct split_pair *pair);
size_t split_piece_in_turn(const struct split_pair *pair, const struct split *side, size_t turn);

/* Whether two tensors have the same statistics, but for the order of a sum. */
bool values_agree(const struct value *a, const struct value *b);

/* The value that the slices make together, in `arena`. It has no file and no checksum. */
struct value split_join_slices(struct arena *arena, const struct split *split);
