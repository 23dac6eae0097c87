/* verdicts.h - compares the parameters of matched nodes, a batch of nodes at a time. */
#pragma once

#include "engine/graph/comparison.h"

/* What one thread has counted and reported. All zeros to start. */
struct verdict_counts {
    struct tally tally;
    unsigned reported[VERDICT_COUNT];
};

/* Sets the verdicts of target nodes. A collection's children must come before it, here or in an
 * earlier batch. Returns their lines in `arena`: node_line_count() for each node in turn. */
const struct line *nodes_judge(const struct comparison *comparison, struct arena *arena, struct node *const *nodes,
                               size_t count, struct verdict_counts *counts);

/* Tells the summary of the golden nodes and values that no line will show. */
void graphs_check_golden_only(const struct comparison *comparison, const struct tree *target,
                              const struct tree *golden);
