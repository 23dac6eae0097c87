/* log.h - one rank's communication calls, in a few bytes each.
 *
 * A pass over all ranks keeps these and lets the dumps go. One thread fills a log.
 */
#pragma once

#include "base/alloc.h"
#include "engine/job/part.h"
#include "engine/model/dump.h"
#include "engine/model/run.h"

/* What a call does with one peer or one group. A batch has one for each P2POp. */
struct comm_exchange {
    uint64_t channel; /* A hash of the sender and the receiver, or of the API and the members. */
    enum transfer_role role;
    uint32_t meeting; /* Set by comm_meetings_find(). */
};

struct comm_call {
    uint32_t op; /* Its index in the dump. */
    uint32_t first_exchange, exchange_count;
    bool only_receives;
};

/* Calls cut a rank's ops into segments. */
struct op_position {
    uint32_t call;   /* The op itself, or the call that ends its segment; past the last call if none does. */
    uint32_t offset; /* The compute ops between the previous call and the op. */
    bool is_call;
};

/* Zero it, then set `rank`. */
struct comm_log {
    int64_t rank;
    VECTOR(struct comm_call) calls;
    VECTOR(struct comm_exchange) exchanges;
    uint32_t offset;
};

/* Takes the rank's next op, of any kind. `world` is all the ranks of the step. */
struct op_position comm_log_add(struct comm_log *log, struct run_parts world, const struct dump *dump,
                                const struct call *call);
void comm_log_fini(struct comm_log *log);
/* Saves or loads it. */
void comm_log_pass(struct comm_log *log, struct part *part);
