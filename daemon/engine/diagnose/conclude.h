/* conclude.h - the pass over all ranks: orders the units' findings by cause and effect, and groups them. */
#pragma once

#include "engine/diagnose/diagnosis.h"
#include "engine/diagnose/record.h"

/* Checks a step's replicas, and the update that led to it, which may add findings. It then frees what is no longer
 * needed of the step before, so that memory does not grow with the steps. Call it for each step in order. `first` may
 * be `step`, `before` may be empty, and `accept` may be NULL. */
void step_settle(struct step_records first, struct step_records before, struct step_records step,
                 const struct accept_list *accept);

/* The records are in order of step, then rank, and have been settled. Set the diagnosis' `has_golden` first. */
void diagnosis_conclude(struct diagnosis *diagnosis, struct arena *arena, struct unit_record *records, size_t count);

/* Gives the suspects to the summary as findings. */
void diagnosis_summarise(const struct diagnosis *diagnosis, struct summary *summary);
