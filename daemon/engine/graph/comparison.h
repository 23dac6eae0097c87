/* comparison.h - two matched graphs, and the lines that the values of their nodes make. */
#pragma once

#include "engine/assemble/relation.h"
#include "engine/measure/tensor_lines.h"

/* What all batches of one pair of graphs share. */
struct comparison {
    struct judging how;
    struct unit_id unit;
    struct summary *summary;
    struct tensor_work *tensors; /* In tensor mode. */
    struct assembly_pair runs;   /* The rest is for merged graphs. */
    /* Equal flags do not tell these: only one run may split the sequence too, or put more layers on a stage. */
    bool slices_are_alike, stages_are_alike;
};

static inline size_t node_line_count(const struct node *node)
{
    return node->match ? node->value_count : 0;
}

/* The lines of these target nodes, in `arena`: node_line_count() for each in turn. They are ready to be judged. */
struct line *nodes_measure(const struct comparison *comparison, struct arena *arena, struct node *const *nodes,
                           size_t count);

/* The bytes that comparing all tensors of a matched target will read. */
uint64_t graph_tensor_bytes(const struct tree *target);
