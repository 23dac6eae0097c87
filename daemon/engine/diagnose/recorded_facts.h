/* recorded_facts.h - what only recordings add to a diagnosis. */
#pragma once

#include "engine/diagnose/record.h"

/* Copies the settings that differ in any step, and each kernel's worst error over all ranks and steps. */
void diagnosis_gather_recorded(struct diagnosis *diagnosis, struct arena *arena, const struct unit_record *records,
                               size_t count);
