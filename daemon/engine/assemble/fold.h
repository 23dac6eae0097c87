/* fold.h - one rank's micro-batches, and those of its data-parallel copies, as one pass over the whole batch.
 *
 * The calls that all these parts make in one place become one call, whose values have the parts' joined statistics. So
 * runs that cut a batch in different ways can be paired, and so can decoding steps and one pass. The result has no
 * tensor files. Time is linear in the parts' calls, and memory holds two ranks at a time.
 */
#pragma once

#include "engine/assemble/fold_values.h"

struct folded_call {
    struct unfolded_call first, second; /* Of the first copy. The second has no label if there is one pass. */
    struct folded_value *values;
    uint32_t part_count;
};

struct folding {
    const struct tree *first_copy; /* As it was loaded. */
    size_t copy_count, pass_count, chunk_count;
    double divisor;            /* By which the dump shows the gradients divided after the last backward pass, or 1. */
    struct folded_call *calls; /* For each call of the folded dump. */
    const char *uneven_dump;   /* The path of a copy that ends elsewhere than the first, or lacks its APIs; or NULL. */
    const char *doubt;         /* What else the fold hides, as a message; or NULL. */
    struct map places;         /* From a call's place in its pass to its folded call. */
};

struct fold_request {
    /* As in struct assembly_options. The first copy stays in `arena`. */
    struct tree *(*load)(void *context, struct arena *arena, size_t copy, struct error *err);
    void *context;
    size_t copy_count, chunk_count;
    bool flattens; /* Gives tensors two dimensions, so that slices can be told wherever the batch lies. */
};

/* Returns a tree with `folding` set, or NULL if a copy fails to load. */
struct tree *tree_fold(struct arena *arena, const struct fold_request *request, struct error *err);

/* For each call of one copy, the index of its folded call or NO_INDEX. */
uint32_t *folding_locate(const struct folding *folding, struct arena *arena, struct tree *copy);
