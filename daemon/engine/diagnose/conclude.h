/* conclude.h - the pass over all ranks: orders the units' findings by cause and effect, and groups them. */
#pragma once

#include "engine/diagnose/diagnosis.h"
#include "engine/diagnose/record.h"

/* The records are in order of step, then rank. It numbers their logs' meetings and may add findings. `first` is the
 * run's first step if that was concluded earlier, and otherwise empty. `accept` may be NULL. Set the diagnosis'
 * `has_golden` first. */
void diagnosis_conclude(struct diagnosis *diagnosis, struct arena *arena, struct step_records first,
                        struct unit_record *records, size_t count, const struct accept_list *accept);

/* Gives the suspects to the summary as findings. */
void diagnosis_summarise(const struct diagnosis *diagnosis, struct summary *summary);
