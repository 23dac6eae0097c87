/* follow.h - --follow: judges each step of a run once it is complete, until one diverges. */
#pragma once

#include "engine/diagnose/diagnosis.h"
#include "engine/diagnose/unit.h"

/* Returns only with suspects or with an error. It holds no threads while it waits. */
bool diagnose_follow(struct diagnose_job *job, struct arena *arena, struct diagnosis *diagnosis, struct error *err);
