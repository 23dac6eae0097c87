/* replica_pair.h - one data-parallel replica against its golden one, from their files to a record for each rank. */
#pragma once

#include "engine/diagnose/unit.h"

/* `records` are for the target's ranks, in their order. The first gets the figures. */
bool replica_pair_diagnose(const struct diagnose_job *job, const struct open_unit *open, struct unit_record **records,
                           struct error *err);
