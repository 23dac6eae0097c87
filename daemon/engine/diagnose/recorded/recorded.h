/* recorded.h - one step of recordings, from the files of all its ranks to a record for each of the target's. */
#pragma once

#include "engine/diagnose/unit.h"

/* As diagnose_unit(). Memory holds all ranks of both runs. */
bool diagnose_recorded(const struct diagnose_job *job, const struct open_unit *open, struct unit_record **records,
                       struct error *err);
