/* align.h - makes a trace from the pairing of two dumps. */
#pragma once

#include "engine/diagnose/trace.h"
#include "engine/pair/policy.h"

/* The target needs its tree. `golden` has no dump for a run on its own, and `mapping` may be NULL. Errors come from
 * statistics; trace_measure_elements() refines them.
 *
 * `reused`, unless it is NULL, is emptied once the trees have served, and then takes the value pairs. A large run
 * saves a quarter of its memory by having the target's tree there. */
struct trace trace_align(struct arena *arena, struct pair_side target, struct pair_side golden, struct mapping *mapping,
                         struct arena *reused);
