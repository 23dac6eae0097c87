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
