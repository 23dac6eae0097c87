/* meetings.h - pairs the communication calls of all ranks, in time linear in their number.
 *
 * A meeting is a send with its receive, or one collective on all its members. A partner that is not in
 * the dump is left out, so a meeting may have a single party.
 */
#pragma once

#include "engine/comm/log.h"

struct comm_party {
    uint32_t log, call; /* Indexes of the rank's log, and of the call in it. */
    enum transfer_role role;
};

/* Meeting m has the parties from first_party[m] up to first_party[m + 1], in the order of the logs. */
struct comm_meetings {
    const struct comm_party *parties;
    const size_t *first_party;
    size_t count;
};

/* Also sets `meeting` in every exchange of the logs. */
struct comm_meetings comm_meetings_find(struct arena *arena, struct comm_log *logs, size_t log_count);
