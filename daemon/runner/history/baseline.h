/* baseline.h - how recorded results join a history's baseline. The history must have been found (rows.h). */
#pragma once

#include "runner/history/rows.h"

/* Adds the result to each key that has fewer than HISTORY_BASELINE_CHECKS. */
bool baseline_extend(struct history *history, const Drift__PerfResult *result, struct error *err);
/* Makes the result the first of a new baseline. */
bool baseline_restart(struct history *history, const Drift__PerfResult *result, struct error *err);
/* From the checks since the last accept, for a history that has been merged from several. A check may have passed only
 * because it began one of those, so a key of it that is slower than the baseline so far stays out. */
bool baseline_rebuild(struct history *history, struct error *err);
