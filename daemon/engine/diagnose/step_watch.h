/* step_watch.h - what can be told of a step that a trainer may still be writing, without reading its files.
 *
 * Cluster file systems send no change events, so this is polled.
 */
#pragma once

#include "base/error.h"
#include "engine/model/run.h"

struct step_glance {
    const char *path; /* NULL if the run has no such step yet. */
    int64_t step;
    size_t rank_count;
    /* The folder of its only rank, or NULL. A trainer without ranks makes a new one each time that it starts, and
     * then this is the one that was written last. */
    const char *lone_rank;
    bool was_restarted, is_recording;
    uint64_t signature;        /* Changes whenever one of its JSON files does. */
    uint64_t values_signature; /* The same for the files that hold values. */
    int64_t newest_ns;         /* The latest time at which one was written. */
    bool is_locked;            /* The dumper is writing one right now. */
    bool has_moved_on;         /* Every rank has begun a later step, so this one is final. */
};

struct step_search {
    const char *root;
    int64_t least;
    /* A step that is newer than the one after it is being written again, unless that was before this time. */
    int64_t settled_ns;
};

/* The run's first step from `least` on. A root that does not exist yet has none; one that cannot be read, or is
 * no folder of steps, is an error. */
bool step_glance(struct step_glance *glance, struct arena *arena, struct step_search search, struct error *err);
