/* groups.h - the plan of an assembly: which calls of a stage's ranks are one call, and in which order they run.
 *
 * It goes by the ranks' trees, and looks at no statistic.
 */
#pragma once

#include "base/parallel.h"
#include "engine/assemble/split.h"

/* The ranks of a replica, and the groups that their calls make. */
struct grouping {
    size_t slice_count, stage_count, chunk_count;
    struct tree **ranks;  /* At grouping_rank(). Their passes have been found. */
    struct arena *arenas; /* One for each rank. */

    struct call_group **groups; /* In the order of the whole run. */
    size_t count;
};

static inline size_t grouping_rank(const struct grouping *grouping, size_t slice, size_t stage)
{
    return slice * grouping->stage_count + stage;
}

/* Fills the last two fields. With `by_passes`, a micro-batch passes every chunk and stage before the next begins, and
 * all forward passes come before all backward ones, whatever the schedule was; otherwise the calls keep their order. A
 * call that the first rank of its stage does not make is a group of its own if `keeps_strays` is set. */
void grouping_make(struct grouping *grouping, bool by_passes, bool keeps_strays, struct parallel *parallel);
