/* gaps.h - what a comparison leaves out, though no row or node can say so. Tables and graphs share this.
 *
 * Each becomes a gap in the summary, so that the job is no clean pass.
 */
#pragma once

#include "engine/job/env.h"
#include "engine/model/dump.h"

/* At the job's end: the steps and ranks that only one run has. `target` is the path that the user gave. */
void gaps_check_left_out(struct job_env *env, const char *target);

/* At the job's end: whether two paths lead to one dump, which it warns of. */
bool gaps_check_same_dump(struct job_env *env, struct unit_id unit, const char *target, const char *golden);

/* At the job's end, if XOR checksums were compared: what they cannot show. It is no gap, since no dump of that mode
 * could pass then. */
void gaps_remark_on_xors(struct summary *summary);

/* `what` is "rows" or "nodes". */
void gaps_check_golden_only(struct summary *summary, struct unit_id unit, const struct dump *golden, uint64_t count,
                            const char *what);
