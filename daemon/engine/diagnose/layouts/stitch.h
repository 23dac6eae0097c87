/* stitch.h - the stages of one pipeline as a single dump, named and ordered as one device would have run them.
 *
 * A graph's merge gives a tree, by msprobe's rules and with its losses. The judge needs the order of execution instead,
 * in which a micro-batch passes every stage before the next begins, so the two share only the finding of replicas.
 * It lives as long as its arena and the ranks' dumps; time is n log n in their ops.
 */
#pragma once

#include "engine/diagnose/align.h"

struct rank_dump {
    int64_t rank;
    struct pair_side files;
};

/* An op as it was dumped. */
struct rank_op {
    const struct rank_dump *rank;
    const struct call *op;
};

/* Where an op of the stitched dump comes from. */
struct provenance {
    /* A module that wraps the pipeline has its inputs from the stage that ran first, and the rest from the last. */
    struct rank_op own, inputs;
    struct str whole_name;
    uint32_t pass;                                /* The same for one micro-batch in one direction. */
    uint32_t transfers_before, reductions_before; /* Counted from the start. */
};

struct stitched {
    struct pair_side side;
    struct call *ops;
    struct provenance *provenances; /* For each op. */
    /* Communication has no counterpart in another layout, so it is kept apart. */
    struct rank_op *transfers;
    size_t transfer_count, reduction_count;
    size_t left_out; /* Calls outside the model, whose order and operands depend on the layout. */
};

struct stitch_plan {
    const struct rank_dump *stages;
    size_t stage_count, chunk_count;
    bool by_passes; /* Either run has a pipeline, so both are put in that order. */
};

struct stitched pipeline_stitch(struct arena *arena, const struct stitch_plan *plan);

/* Gives each op its name on its own rank. The dump cannot be searched or aligned afterwards. */
void stitched_restore_names(struct stitched *stitched);
