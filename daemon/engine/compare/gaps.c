#include "engine/compare/gaps.h"

#include <inttypes.h>

void gaps_remark_on_xors(struct summary *summary)
{
    summary_remark(summary, "Equal XOR checksums do not show equal tensors: changes that come in pairs cancel, such as "
                            "flipped signs or swapped rows. Dump with summary_mode md5 to see those.");
}

void gaps_check_golden_only(struct summary *summary, struct unit_id unit, const struct dump *golden, uint64_t count,
                            const char *what)
{
    if (count)
        summary_add_gap(summary, unit, golden->path, "nothing in the target matches %" PRIu64 " of its %s", count,
                        what);
}
