/* discover.h - works out from its dumps how a run was split over its ranks.
 *
 * Ranks that hold the same weights are data-parallel copies. Of the others, those that take the same first input are
 * tensor-parallel, and the rest are later stages of a pipeline, in the order of their numbers. Context parallelism
 * looks like data parallelism here, and so does expert parallelism but for the experts' weights.
 */
#pragma once

#include "engine/assemble/glimpse.h"
#include "engine/assemble/replicas.h"

/* It lives in the arena. */
struct discovery {
    struct layout layout; /* Its mesh has sizes, and no strides. */
    size_t *order; /* Indexes of the ranks: replica by replica, each as in struct replica. NULL if it cannot be told. */
    struct glimpse first; /* Of the lowest rank. */
    bool spreads_experts; /* Data-parallel ranks hold different ones. */
    bool lacks_ranks;     /* The model is split over ranks that were not dumped. */
};

struct discovery layout_discover(struct arena *arena, struct run_parts ranks, struct parallel *parallel);

/* From the whole dump of its lowest rank: sets the layout's chunks, and returns the number of forward passes. */
size_t discovery_count_passes(struct discovery *discovery, struct run_parts ranks);

/* "2 data-parallel × 2 tensor-parallel ranks", "one device". */
const char *discovery_describe(struct arena *arena, const struct discovery *discovery);
