/* structure.h - PAIR_BY_STRUCTURE: modules pair by their path, APIs by their order inside a module, and a backward call
 * as its forward call did. It takes time linear in the size of the trees. */
#pragma once

#include "engine/model/tree.h"

struct node_match {
    const struct node *golden; /* Or NULL. */
    bool is_guess;             /* As in a call_match. */
};

/* Returns a match for each node of the target, by its order. Both trees must be arranged. `names`, which may be NULL,
 * has the callee's label in the golden run for each call of the target's dump. The last is as in a pair_policy. */
const struct node_match *pair_by_structure(struct arena *arena, const struct tree *target, const struct tree *golden,
                                           const struct str *names, bool looks_through_modules);
