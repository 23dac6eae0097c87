/* tensors.h - tensor mode for merged graphs, where a value's files lie with the ranks that dumped its parts. */
#pragma once

#include "engine/assemble/replicas.h"
#include "engine/assemble/split.h"
#include "engine/graph/graph.h"
#include "engine/measure/tensor_lines.h"

/* Fails if dumps of this mode cannot be compared in the replica's layout. */
bool replica_check_mode(const struct replica *replica, enum dump_mode mode, struct error *err);

/* What the lines of two merged graphs need to know of the whole. */
struct merged_layouts {
    size_t target_slices, golden_slices;
    struct vocabulary vocabulary;
    /* Equal flags do not tell these: only one run may split the sequence too, or put more layers on a stage. */
    bool slices_are_alike, stages_are_alike;
};

/* The graphs have been matched. */
struct merged_layouts merged_layouts_survey(const struct tree *target, const struct tree *golden,
                                            const struct layout *target_layout, const struct layout *golden_layout);

/* As lines_measure_tensors(), for the lines of these target nodes in turn. Where a line's shards fit the golden
 * tensor, its target becomes a value of that shape. */
void merged_lines_measure(struct tensor_work *work, const struct merged_layouts *survey, struct arena *arena,
                          struct node *const *nodes, size_t count, struct line *lines);
