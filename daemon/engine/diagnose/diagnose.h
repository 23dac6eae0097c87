/* diagnose.h - the diagnose job: do two runs differ by more than rounding, and at which call does that begin? */
#pragma once

#include "engine/diagnose/diagnosis.h"
#include "engine/diagnose/options.h"
#include "engine/job/env.h"

/* The diagnosis lives in `arena`. It may have suspects although the job fails, as when another rank is damaged;
 * without suspects, that of a failed job means nothing. */
bool diagnose_run(const struct diagnose_options *options, struct job_env *env, struct arena *arena,
                  struct diagnosis *diagnosis, struct error *err);
