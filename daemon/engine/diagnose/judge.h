/* judge.h - walks one rank's trace and tells the calls that make an error from those that pass one on.
 *
 * It knows nothing of files or of other ranks. Linear in the number of values; it lives as long as the arena.
 */
#pragma once

#include "engine/diagnose/judgement.h"

/* Without a golden side, it looks only for NaN and infinity. */
struct judgement trace_judge(struct arena *arena, const struct trace *trace, const struct judge_options *options);
