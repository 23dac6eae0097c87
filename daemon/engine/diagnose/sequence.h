/* sequence.h - pairs two sequences of API calls in order, in time linear in their lengths. */
#pragma once

#include "engine/model/dump.h"

struct op_list {
    const struct call **items;
    size_t count;
};

/* Sets partners[i] to the golden call that the target's i-th meets, or NULL. It takes the heaviest common
 * subsequence, where equal names, shapes and values each add weight. */
void sequences_pair(struct op_list target, struct op_list golden, const struct call **partners);
