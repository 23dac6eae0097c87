/* nodes.h - the pairing of two graphs, which also show calls without values, and collections. */
#pragma once

#include "engine/pair/policy.h"

/* Sets `match` in the nodes of two arranged trees, in time linear in their size. By label, the ancestors' labels must
 * agree too. The only mapping that it takes is -lm, and only by label. */
void nodes_pair(struct tree *target, struct tree *golden, const struct pair_policy *policy);
