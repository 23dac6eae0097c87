/* causal_order.h - a logical clock over all ranks, so that a cause always comes before its effects.
 *
 * A call starts one tick after its rank's previous call finished, and finishes when the last of the calls
 * that it receives from has started. If all ranks wait, as in a dump that was cut short or filtered, the
 * lowest one goes on with what is known. Linear in the number of calls; it lives as long as the arena.
 */
#pragma once

#include "engine/comm/log.h"

struct causal_order {
    const struct comm_log *logs;
    uint32_t **finish; /* By log, then by call. */
};

/* The logs are sorted by rank. */
struct causal_order causal_order_find(struct arena *arena, const struct comm_log *logs, size_t log_count,
                                      const struct comm_meetings *meetings);

struct moment {
    uint32_t tick;
    uint32_t phase; /* Within a tick: computing, then communication, then calls that only receive. */
    uint32_t offset;
};

struct moment causal_moment(const struct causal_order *order, size_t log, struct comm_position position);
/* Negative if `a` is earlier, 0 for a tie. */
int moment_compare(struct moment a, struct moment b);
