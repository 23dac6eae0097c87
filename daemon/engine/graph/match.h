/* match.h - pairs the nodes of two arranged graphs, by setting `match` on both sides.
 *
 * Only nodes of the tree match. Each way takes time linear in the number of nodes.
 */
#pragma once

#include "engine/graph/graph.h"

/* The same name under ancestors of the same names. */
void graph_match_exact(struct graph *target, struct graph *golden);

/* Modules by name, wherever they are; under matched ones, APIs in turn, without their call numbers. */
void graph_match_fuzzy(struct graph *target, struct graph *golden);
/* The same, but across frameworks MindSpore's cells and APIs go by their names in PyTorch. */
void graph_match_translated(struct graph *target, struct graph *golden);

/* By name, wherever they are. `golden_ops` gives the counterpart, or NULL, of each op of the target's
 * dump. Without it, and for nodes that have no op, the name stays as it is. */
void graph_match_mapped(struct graph *target, struct graph *golden, const struct call *const *golden_ops);
