/* overflow.h - marks the nodes where NaN, infinity or sudden growth appears (-oc). */
#pragma once

#include "engine/model/tree.h"

/* Looks at each node's op as it was dumped. */
void graph_mark_overflow(struct tree *graph);
