/* judge.h - which tensors of two checkpoints are at fault, once each has been paired and measured. */
#pragma once

#include "engine/diagnose/checkpoint/finding.h"
#include "engine/pair/mapping/mapping.h"
#include "engine/plan/execute.h"

/* Loads, pairs and judges the unit's two checkpoints. Set `accept` first. `mapping` may be NULL. Call the second
 * function whether or not the first succeeds. */
bool checkpoints_judge(struct judged_checkpoints *judged, const struct open_unit *open, struct mapping *mapping,
                       const struct meter *meter, bool wants_ranges, struct error *err);
void judged_checkpoints_fini(struct judged_checkpoints *judged);
