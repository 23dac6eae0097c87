/* replicas.h - sorts the ranks of a step into data-parallel replicas, each of which holds the whole model once. */
#pragma once

#include "engine/assemble/layout.h"
#include "engine/job/env.h"
#include "engine/model/run.h"

struct replica {
    const struct layout *layout;
    /* The pipeline of each tensor-parallel slice in turn: ranks[slice * pp + stage]. The first is the head. */
    const struct run_part *ranks;
    size_t rank_count;
    /* With `folds`, it stands for that many replicas in a row, and for all their micro-batches (fold.h). Else it is 1.
     */
    size_t copy_count;
    bool folds;
};

/* What has been said about one side's groups, so that later steps do not repeat it. All zeros to start. */
struct group_reports {
    bool has_listed, has_warned[GROUPED_AXIS_COUNT];
};

/* Fails unless the ranks of the step folder at `path` are exactly those of the layout. */
bool layout_check_ranks(const struct layout *layout, const char *path, struct run_parts ranks, struct error *err);

/* Returns the replicas, for ranks that have passed that check. Groups that the dumps
 * recorded win over those of the layout. It reads the start of each dump, on the pool. */
struct replica *replicas_find(struct arena *arena, struct job_env *env, const struct layout *layout,
                              struct run_parts ranks, struct group_reports *reports);
