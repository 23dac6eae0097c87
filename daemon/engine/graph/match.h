/* match.h - pairs the nodes of two arranged graphs, by setting `match` on both sides.
 *
 * Only nodes of the tree match. Each way takes time linear in the number of nodes.
 */
#pragma once

#include "engine/graph/graph.h"

/* The same name under ancestors of the same names. */
void graph_match_exact(struct tree *target, struct tree *golden);

/* Modules by name, wherever they are; under matched ones, APIs in turn, without their call numbers. */
void graph_match_fuzzy(struct tree *target, struct tree *golden);
/* The same, but across frameworks MindSpore's cells and APIs go by their names in PyTorch. */
void graph_match_translated(struct tree *target, struct tree *golden);

/* By name, wherever they are. `golden_ops` gives the counterpart, or NULL, of each op of the target's
 * dump. Without it, and for nodes that have no op, the name stays as it is. */
void graph_match_mapped(struct tree *target, struct tree *golden, const struct call *const *golden_ops);
