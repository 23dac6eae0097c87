/* snapshot.h - what the verdict view asks of a survey, answered in advance for a report that has no daemon behind it.
 */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "engine/diagnose/diagnosis.h"

enum { SNAPSHOT_UNITS_MAX = 16 };

/* {"steps": ..., "units": [...]}, with the suspects' steps and ranks before the others. NULL on failure. */
json_t *survey_snapshot(const char *path, const struct diagnosis *diagnosis, struct error *err);
