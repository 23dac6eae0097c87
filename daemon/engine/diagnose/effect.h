/* effect.h - errors in rows that nothing uses: those that attention masks throughout, and those beyond a grouped
 * product's last group. Statistics mix them with the rest, so only the outcomes of the step tell that they are
 * harmless. */
#pragma once

#include "engine/diagnose/walk.h"

/* For a candidate over its threshold. If it has no effect, sets aside the forward values that it spoils and returns
 * true. The call must then be checked again. */
bool set_aside_if_harmless(struct walk *walk);
/* Once the walk has ended: if an error showed after all, the candidate that was set aside answers for it. */
void restore_if_harmful(struct walk *walk);
/* Then, if the outcomes differ, names the first module that shows it, unless the walk has found a better suspect. */
void blame_by_outcomes(struct walk *walk);
