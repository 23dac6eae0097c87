/* diagnosis.h - the diagnose job behind another job's verdict. */
#pragma once

#include "base/arena.h"
#include "proto/message.h"

/* One that surveys the job's dumps, with every option of the job that diagnose has too. It borrows from the job. Its
 * key makes it the same job each time, until `after` names the one to replace. NULL if the job compares no dumps. */
Drift__Submit *diagnosis_for(const Drift__Job *job, uint64_t after, struct arena *arena, struct error *err);
