/* sequence.h - pairs two sequences of calls in order, in time linear in their lengths. */
#pragma once

#include "engine/model/tree.h"

struct listed_call {
    const struct node *node;
    struct str name; /* Its callee's label, after any mapping. Calls pair only if this or their callees' word agrees. */
};

struct call_list {
    struct listed_call *items;
    size_t count, capacity;
};

/* Sets partners[i] to the golden call that the target's i-th meets, or NULL. Lists of the same names pair by index.
 * Any others pair by their heaviest common subsequence, where equal names, shapes and values each add weight. */
void sequences_pair(struct call_list target, struct call_list golden, const struct node **partners);
