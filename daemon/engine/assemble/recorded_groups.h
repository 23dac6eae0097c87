/* recorded_groups.h - what a rank's first communication calls tell of its groups.
 *
 * The groups are needed before any replica is loaded, so this reads a dump only as far as those calls.
 */
#pragma once

#include "engine/assemble/layout.h"
#include "engine/formats/msprobe/leaf.h"

struct recorded_groups {
    int64_t *reduction; /* The ranks of its first reduction, on the heap. */
    size_t reduction_count;
    int64_t next; /* The first rank that it sends to, or NO_RANK. */
};

/* A bad file gives what was found before the fault, which is reported when the rank is loaded. */
struct recorded_groups recorded_groups_read(const char *folder, int64_t rank, const struct layout *layout);
