/* units.h - the units that two or three paths make, and their records. */
#pragma once

#include "engine/diagnose/unit.h"

struct run_paths {
    const char *target, *golden, *healthy; /* The last two may be NULL. */
};

/* All zeros is an empty one. */
struct diagnosed_units {
    struct diagnosed_unit *items; /* By step, then by rank. */
    struct unit_record *records;
    size_t count, failed_step_count;
    const char *left_out; /* The shortfall of steps or ranks that only one run has, or NULL. */
};

/* The target's units that the golden run lacks are among them, without a golden side. */
bool units_plan(struct diagnosed_units *units, struct arena *arena, struct job_env *env, struct run_paths paths,
                struct error *err);
/* A value for `left_out`. Take it before the healthy run is planned, which may lack what it likes. */
const char *units_left_out(struct arena *arena, const struct job_env *env);
void units_fini(struct diagnosed_units *units);

void units_declare(const struct diagnosed_units *units, struct job_env *env);
/* Fills every record, side by side or in other processes (engine/run/units.h). */
bool units_diagnose(struct diagnosed_units *units, const struct diagnose_job *job, struct error *err);

/* Fails if a unit did. */
bool units_check(const struct diagnosed_units *units, struct error *err);
/* diagnosis_conclude(), and then that. */
bool units_conclude(struct diagnosed_units *units, struct step_records first, const struct diagnose_job *job,
                    struct arena *arena, struct diagnosis *diagnosis, struct error *err);
