/* comparison.h - two matched graphs, and the lines that the values of their nodes make. */
#pragma once

#include "engine/assemble/relation.h"
#include "engine/measure/tensor_lines.h"
#include "engine/model/tree.h"

/* What the lines of two merged graphs need to know of the whole. */
struct merged_pair {
    struct assembly_pair runs;
    /* Equal flags do not tell these: only one run may split the sequence too, or put more layers on a stage. */
    bool slices_are_alike, stages_are_alike;
};

/* What all batches of one pair of graphs share. */
struct comparison {
    struct judging how;
    struct unit_id unit;
    struct summary *summary;
    struct tensor_work *tensors; /* In tensor mode. */
    struct merged_pair merged;   /* If the graphs are merged. */
};

static inline size_t node_line_count(const struct node *node)
{
    return node->match ? node->value_count : 0;
}

/* Fills a line for each of the node's values, unless `match` is NULL. */
void nodes_pair_values(struct arena *arena, const struct node *node, const struct node *match, struct line *lines);

/* The bytes that comparing all tensors of a matched target will read. */
uint64_t graph_tensor_bytes(const struct tree *target);
