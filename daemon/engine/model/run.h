/* run.h - a run as it lies on disk: steps, the ranks of each, and a dump for each rank.
 *
 * A run may have a million dumps, so one level is listed at a time, and a part is opened as a run of its own.
 */
#pragma once

#include "base/arena.h"

/* The runs that a job holds against each other. A second healthy run shows how much two may differ. */
enum side { SIDE_TARGET, SIDE_GOLDEN, SIDE_COUNT, SIDE_HEALTHY = SIDE_COUNT, RUN_COUNT };

/* The unit of work: one rank in one step. */
struct unit_id {
    int64_t step, rank; /* UNIT_UNKNOWN when the paths do not tell. */
};
enum { UNIT_UNKNOWN = -1 };

/* A rank that has no number, beside rank 0. */
enum { BARE_RANK = -1 };

/* A step or a rank. */
struct run_part {
    int64_t number; /* 0 for a lone process without a rank. */
    const char *name, *path;
    const char *dump; /* Of a rank: what dump_load() takes. */
};

/* Sorted by number. */
struct run_parts {
    struct run_part *items;
    size_t count;
};

/* How much of a run a path names. */
enum run_extent {
    EXTENT_NONE,
    EXTENT_DUMP,
    EXTENT_RANK,
    EXTENT_STEP,
    EXTENT_STEPS,
    EXTENT_MODES, /* Several runs of steps, such as MindSpore's two graph modes leave. */
};

struct run {
    const struct format *format;
    const char *path;
    enum run_extent extent;
    const char *problem;        /* With EXTENT_NONE: what is there instead, and what to do. */
    const char *unfinished;     /* The folder of a step that a recorder has begun to write, or NULL. */
    struct unit_id id;          /* As far as the path spells it out. */
    struct run_parts parts;     /* Its modes, steps or ranks. A dump or a rank is its own only part. */
    struct run_parts processes; /* Of a step: each start of a trainer that has no ranks. */
    bool is_debug;              /* It holds variables that the user saved by hand, and no calls. */
};

/* The parts' names for a message: "rank0, rank1, rank2 and 61 more". */
const char *run_parts_describe(struct arena *arena, struct run_parts parts);
