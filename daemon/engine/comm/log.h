/* log.h - each rank's communication calls, in a few bytes each, and which of them meet.
 *
 * A pass over all ranks keeps the logs and lets the dumps go. One thread fills a log.
 */
#pragma once

#include "base/alloc.h"
#include "engine/job/part.h"
#include "engine/model/call.h"
#include "engine/model/run.h"

/* A transfer as the log keeps it. The n-th use of a channel on one rank meets its n-th use on the others. */
struct comm_exchange {
    uint64_t channel;        /* A hash of the sender and the receiver, or of the API and the members. */
    enum transfer_role role; /* Every member of a collective has both. */
    uint32_t meeting;        /* Set by comm_meetings_find(). */
};

struct comm_call {
    uint32_t first_exchange, exchange_count;
    bool only_receives;
};

/* Communication calls cut a rank's other calls into segments. */
struct comm_position {
    uint32_t call;   /* In the log: the call itself, or the one that ends its segment; past the last if none does. */
    uint32_t offset; /* How many calls of the segment come before it. */
    bool is_call;    /* It is in the log. */
};

/* Zero it, then set the first two fields. */
struct comm_log {
    int64_t rank;
    bool by_link_key; /* Transfers meet only if a graph links them. */
    VECTOR(struct comm_call) calls;
    VECTOR(struct comm_exchange) exchanges;
    uint32_t offset;
};

/* Takes the rank's next call, of any kind. `world` is the dumped ranks of the step. A collective that lists them all
 * meets one that lists none. */
struct comm_position comm_log_add(struct comm_log *log, struct run_parts world, const struct call *call);
void comm_log_fini(struct comm_log *log);
/* Saves or loads it. */
void comm_log_pass(struct comm_log *log, struct part *part);

static inline const struct comm_exchange *comm_exchanges(const struct comm_log *log, uint32_t call)
{
    return log->exchanges.items + log->calls.items[call].first_exchange;
}

struct comm_party {
    uint32_t log, call; /* Indexes of the rank's log, and of the call in it. */
    enum transfer_role role;
};

/* A meeting is a send with its receive, or one collective on all its members. A partner that was not dumped is left
 * out. Meeting m has the parties from first_party[m] up to first_party[m + 1], in the order of the logs. */
struct comm_meetings {
    const struct comm_party *parties;
    const size_t *first_party;
    size_t count;
};

/* For ranks that began to record at different moments but ended at one: gives the first uses of a channel that a
 * partner lacks no partner, so that the rest meet. */
void comm_logs_align_ends(struct comm_log *logs, size_t log_count);

/* Linear in the number of exchanges. */
struct comm_meetings comm_meetings_find(struct arena *arena, struct comm_log *logs, size_t log_count);
