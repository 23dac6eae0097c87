/* alone.h - what can be told of a run by itself, whether or not there is a golden one. */
#pragma once

#include "engine/diagnose/record.h"

/* Replaces the judgement's candidates by the calls that make NaN or infinity in the target. */
void find_nonfinite(struct arena *arena, struct judgement *judgement);
/* That alone, for a trace without a golden side. */
struct judgement trace_judge_alone(struct arena *arena, const struct trace *trace, const struct judge_options *options);
