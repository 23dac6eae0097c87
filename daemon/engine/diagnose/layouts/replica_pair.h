/* replica_pair.h - one data-parallel replica against its golden one, from their files to a record for each rank. */
#pragma once

#include "engine/assemble/replicas.h"
#include "engine/diagnose/unit.h"

struct replica_pair {
    size_t index; /* Among the job's units. */
    struct unit_id id;
    const struct replica *target, *golden;
    const struct replica *healthy; /* Or NULL. */
    const char *label;             /* Starts a message. */
    struct unit_record **records;  /* For the target's ranks, in their order. The head's has the figures. */
    bool follows_a_step;
};

/* The records are empty but for their `id` and `batch`. A failure is in the head's. */
void replica_pair_diagnose(const struct diagnose_job *job, const struct replica_pair *pair);
