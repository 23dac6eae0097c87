/* tensors.h - tensor mode for merged graphs, where a value's files lie with the ranks that dumped its parts. */
#pragma once

#include "engine/assemble/relation.h"
#include "engine/measure/tensor_lines.h"

/* As lines_measure_tensors(), for the lines of these target nodes in turn. Where a line's parts fit the golden tensor,
 * its target becomes a value of that shape. */
void merged_lines_measure(struct tensor_work *work, const struct assembly_pair *runs, struct arena *arena,
                          struct node *const *nodes, size_t count, struct line *lines);
