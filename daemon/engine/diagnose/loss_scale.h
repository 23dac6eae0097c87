/* loss_scale.h - takes loss scaling out of a trace.
 *
 * A float16 run multiplies its loss by a power of two so that gradients do not underflow, and divides it out again
 * before the update. A golden run mostly has no such scale, or another.
 */
#pragma once

#include "engine/diagnose/trace.h"

/* Sets the trace's `loss_scale`, and measures again the values that carry it. Call it before elements are measured. */
void trace_remove_loss_scale(struct trace *trace, struct arena *arena);
