/* placement.h - puts the ranks that a job reports on a cluster. For a diagnosis it also says what those that went wrong
 * first share. No other job may: its first finding can be rounding, or an error that came from another rank.
 */
#pragma once

#include "engine/job/env.h"
#include "engine/topo/group.h"

/* After the first, they are tried in this order. */
enum rank_pattern {
    PATTERN_NONE,
    PATTERN_ALL,
    PATTERN_DEVICE,
    PATTERN_MODEL,
    PATTERN_HOST,
    PATTERN_POSITION,
    PATTERN_LINK,
    PATTERN_SCATTERED
};

const char *rank_pattern_name(enum rank_pattern pattern);

struct rank_placement {
    enum rank_pattern pattern;
    const char *conclusion;
    struct rank_set first;
    struct rank_set named; /* The first ranks and those of the findings, as far as the cluster has them. */

    const char *collective; /* The one that the summary blames, if the cluster has its ranks. */
    struct device_group group;
};

/* Once the job's workers have ended. Adds the same as remarks to the run's summary. The result lives in the arena.
 * Unless `is_diagnosed`, which says that a diagnosis has judged every rank that it was given, there is no pattern. */
struct rank_placement placement_explain(struct arena *arena, const struct cluster *cluster, struct job_env *env,
                                        bool is_diagnosed);
