/* model.h - one data-parallel replica of a run as one model: the calls of its first tensor-parallel slice, each with
 * the same call on the other slices. Memory holds all of the replica's dumps. */
#pragma once

#include "base/parallel.h"
#include "engine/assemble/replicas.h"
#include "engine/assemble/split.h"
#include "engine/diagnose/layouts/stitch.h"

/* All zeros is an empty one. */
struct model {
    const struct replica *replica;
    size_t slice_count, stage_count;
    struct rank_dump *ranks; /* In the replica's order. */
    struct stitched *slices;
    uint32_t *peers;      /* [op * slice_count + slice]: the op's index in that slice, or NO_INDEX. */
    struct piece *pieces; /* The same by value. A slice that lacks it has a NULL value. */
    size_t *first_values; /* By op. */
    struct arena *arenas; /* One for each rank. */
};

/* Reads the ranks side by side. Call model_fini() whether or not it succeeds. */
bool model_load(struct model *model, const struct replica *replica, bool by_passes, struct parallel *parallel,
                struct error *err);
void model_fini(struct model *model);

/* These take ops of the first slice. */

static inline size_t model_index(const struct model *model, const struct call *call)
{
    return (size_t)(call - model->slices->ops);
}

/* Of one of the op's values, counted through the whole slice. */
static inline size_t model_value_index(const struct model *model, const struct call *call, const struct value *value)
{
    return model->first_values[model_index(model, call)] + (size_t)(value - call->values);
}

/* NULL if that slice does not make the call. */
const struct provenance *model_member(const struct model *model, const struct call *call, size_t slice);
struct split model_split(const struct model *model, const struct call *call, const struct value *value);

/* Replaces the pieces of one of the op's outputs by the results of the reduction that took them in. False unless every
 * rank recorded one. */
bool model_reduce(const struct model *model, struct arena *arena, const struct call *call, struct split *split);

/* The communication call, just before the op on that slice, that made `value`. NULL if none did. */
const struct rank_op *model_bringer(const struct model *model, const struct call *call, size_t slice,
                                    const struct value *value);
