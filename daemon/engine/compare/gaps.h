/* gaps.h - what a comparison leaves out, though no row or node can say so. Tables and graphs share this.
 *
 * Each becomes a gap in the summary, so that the job is no clean pass.
 */
#pragma once

#include "engine/job/env.h"
#include "engine/model/dump.h"

/* At the job's end, if XOR checksums were compared: what they cannot show. It is no gap, since no dump of that mode
 * could pass then. */
void gaps_remark_on_xors(struct summary *summary);

/* `what` is "rows" or "nodes". */
void gaps_check_golden_only(struct summary *summary, struct unit_id unit, const struct dump *golden, uint64_t count,
                            const char *what);
