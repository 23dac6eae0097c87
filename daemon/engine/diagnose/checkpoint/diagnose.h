/* diagnose.h - the diagnose job for two checkpoints. */
#pragma once

#include "engine/diagnose/diagnosis.h"
#include "engine/diagnose/unit.h"

bool diagnose_checkpoints(const struct diagnose_job *job, struct arena *arena, struct diagnosis *diagnosis,
                          struct error *err);
