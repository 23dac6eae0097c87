/* batches.h - what can be compared of two runs that cut the batch in different ways, once both are folded. */
#pragma once

#include "engine/assemble/fold.h"
#include "engine/diagnose/layouts/whole_values.h"

/* Before whole_values_measure(). Data-parallel ranks average their gradients out of sight, and a schedule may divide
 * them afterwards, so the backward pass is rightly off by such a factor. This divides it out. */
void batches_remove_scale(struct trace *trace, struct arena *arena, const struct assembly *target,
                          const struct assembly *golden);

/* After it. Sets aside what follows the cut and not the model, and fills the trace's `batch`. */
void batches_settle(struct trace *trace, struct arena *arena, const struct whole_values *wholes,
                    const struct assembly *target, const struct assembly *golden);

struct found_part {
    struct unfolded_call call;
    bool is_told; /* Otherwise any or all of the parts may be at fault, and `call` is the first copy's. */
};

/* The part of a folded call that a value of it points to: the one that is odd, or has the extreme that is too far out.
 * `value` may be NULL. `member` is the call on one rank, and `index` counts its values. */
struct found_part batches_find_part(const struct node *member, const struct value_pair *value, size_t index);
