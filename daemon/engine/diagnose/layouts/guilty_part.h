/* guilty_part.h - which rank and micro-batch of a fold answer for a wrong value. */
#pragma once

#include "engine/assemble/fold.h"
#include "engine/diagnose/trace.h"

struct found_part {
    struct unfolded_call call;
    bool is_told; /* Otherwise any or all of the parts may be at fault, and `call` is the first copy's. */
};

/* The part of a folded call that a value of it points to: the one that is odd, or has the extreme that is too far out.
 * `value` may be NULL. `member` is the call on one rank, and `index` counts its values. */
struct found_part guilty_part_find(const struct node *member, const struct value_pair *value, size_t index);
