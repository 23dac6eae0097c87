/* tensors.h - tensor mode for merged graphs, where each value's file lies with the rank that dumped it. */
#pragma once

#include "engine/compare/tensor_lines.h"
#include "engine/graph/graph.h"
#include "engine/graph/merge/replicas.h"

/* Fails if dumps of this mode cannot be compared in the replica's layout. */
bool replica_check_mode(const struct replica *replica, enum dump_mode mode, struct error *err);

/* As lines_measure_tensors(), for the lines of these target nodes in turn. */
void merged_lines_measure(struct tensor_work *work, struct arena *arena, struct node *const *nodes, size_t count,
                          struct line *lines);
