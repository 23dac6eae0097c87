/* layouts.h - diagnose for two runs that are split over their ranks in different ways.
 *
 * Each data-parallel replica is judged as one model against its golden one, and a finding goes to the rank that made
 * the call. Memory follows a replica, not the run.
 */
#pragma once

#include "engine/diagnose/unit.h"

/* As diagnose_run(), by the layouts in the job's options. */
bool diagnose_layouts(const struct diagnose_job *job, struct arena *scratch, struct arena *arena,
                      struct diagnosis *diagnosis, struct error *err);
