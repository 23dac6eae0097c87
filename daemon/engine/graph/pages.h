/* pages.h - the viewer shows the top of a graph one micro-step at a time. */
#pragma once

#include "engine/graph/graph.h"

/* Gives pages to the nodes of matched graphs, unless the target's dump recorded them, and returns how
 * many the target has. `golden` may be NULL. */
int64_t graph_assign_pages(struct tree *target, struct tree *golden);
