/* verdicts.h - compares the parameters of matched nodes, a batch of nodes at a time. */
#pragma once

#include "engine/graph/graph.h"
#include "engine/graph/merge/tensors.h"
#include "engine/measure/tensor_lines.h"

/* What all batches of one pair of graphs share. */
struct comparison {
    struct judging how;
    struct unit_id unit;
    struct summary *summary;
    struct tensor_work *tensors;  /* In tensor mode. */
    struct merged_layouts merged; /* If the graphs are merged. */
};

/* What one thread has counted and reported. All zeros to start. */
struct verdict_counts {
    struct tally tally;
    unsigned reported[VERDICT_COUNT];
};

static inline size_t node_line_count(const struct node *node)
{
    return node->match ? node->value_count : 0;
}

/* Fills node_line_count() lines with the node's values and those of its match. */
void node_pair_values(struct arena *arena, const struct node *node, struct line *lines);

/* Sets the verdicts of target nodes. A collection's children must come before it, here or in an
 * earlier batch. Returns their lines in `arena`: node_line_count() for each node in turn. */
const struct line *nodes_judge(const struct comparison *comparison, struct arena *arena, struct node *const *nodes,
                               size_t count, struct verdict_counts *counts);

/* The bytes that comparing all tensors of a matched target will read. */
uint64_t graph_tensor_bytes(const struct tree *target);

/* Tells the summary of the golden nodes and values that no line will show. */
void graphs_check_golden_only(const struct comparison *comparison, const struct tree *target,
                              const struct tree *golden);
