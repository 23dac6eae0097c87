/* units.h - the units of a diagnosis, and a record for each rank in them. */
#pragma once

#include "engine/diagnose/diagnosis.h"
#include "engine/diagnose/unit.h"

/* All zeros is an empty one. */
struct diagnosed_units {
    struct plan plan;
    struct unit_record *records; /* By step, then by rank. */
    size_t count;
    struct step_records *steps;
    size_t step_count, settled_count;
    struct step_records first,
        latest; /* Of the steps that are settled. --follow sets them to those of earlier plans. */
};

/* The target's units that the golden run lacks are among them, without a golden side. */
bool units_plan(struct diagnosed_units *units, struct arena *arena, const struct diagnose_job *job,
                const char *const paths[RUN_COUNT], struct error *err);
void units_fini(struct diagnosed_units *units);

void units_declare(const struct diagnosed_units *units, struct job_env *env);
/* Fills every record. */
bool units_diagnose(struct diagnosed_units *units, const struct diagnose_job *job, struct error *err);
/* Calls diagnosis_conclude(), and then fails if a unit did. */
bool units_conclude(struct diagnosed_units *units, const struct diagnose_job *job, struct arena *arena,
                    struct diagnosis *diagnosis, struct error *err);
