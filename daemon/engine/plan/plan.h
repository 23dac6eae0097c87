/* plan.h - turns the paths of a job into its units: which ranks of which steps meet. It lives as long as its arena. */
#pragma once

#include "engine/assemble/replicas.h"
#include "engine/job/env.h"
#include "engine/model/dump.h"
#include "engine/plan/layouts.h"

struct plan_request {
    const char *paths[RUN_COUNT];       /* Only the target's is needed. */
    const struct layout_flags *layouts; /* If any is given, a unit is a data-parallel replica. May be NULL. */
    bool keeps_lone_units;              /* What only the target has is a unit too, without a golden side. */
    /* For a result that is one file of numbered steps and ranks. It takes no lone files and no rank without a number,
     * and a step that cannot be paired fails the plan. */
    bool is_strict;
    bool takes_checkpoints; /* Two of them are one unit. */
    enum layout_search search;
};

struct unit {
    size_t index;
    struct unit_id id;
    /* NULL on a side that the unit lacks. A replica has unit_rank_count() in a row. */
    const struct run_part *ranks[RUN_COUNT];
    const struct replica *replicas[RUN_COUNT]; /* NULL without layouts. */
    const struct planned_step *step;
    const char *label; /* Starts a message: "step3/rank0: ", or "" where the paths name one rank. */
    char *failure;     /* On the heap. Set by plan_execute(). */
};

static inline size_t unit_rank_count(const struct unit *unit, enum side side)
{
    return unit->replicas[side] ? unit->replicas[side]->rank_count * unit->replicas[side]->copy_count
                                : unit->ranks[side] != NULL;
}

struct planned_step {
    uint32_t index;
    const char *folder; /* For its results: "", "step3/" or "pynative/step3/". */
    size_t first_unit, unit_count;
    struct run_parts world; /* All the target's ranks. */
    bool follows_a_step;    /* An earlier one has a golden side too. */
    size_t golden_rank_count;
};

struct plan {
    struct unit *units; /* By step, then by rank. There is at least one. */
    size_t count;
    enum run_extent extent;
    bool is_debug, has_checkpoints, has_recordings;
    bool is_recorded;         /* It has recordings, and each unit is a whole step. Only with LAYOUTS_FOLD. */
    size_t failed_step_count; /* Steps that could not be paired. Each has had its error message. */
    struct layout_report layouts;
    int64_t step_shift;   /* From the number of a step of the target to that of its golden step. */
    const char *left_out; /* The first steps or ranks that one run lacks, as a clause; or NULL. */
};

/* Warns of all that only one run has. */
bool plan_build(struct plan *plan, struct arena *arena, struct job_env *env, const struct plan_request *request,
                struct error *err);
void plan_fini(struct plan *plan);

/* Tells the job's observer of the units. Once, before any progress. */
void plan_declare(const struct plan *plan, struct job_env *env);

/* What comes before the timestamp in the name of a unit's result: "step3/" "compare_result" "_rank0" "_". */
const char *unit_file_prefix(struct arena *arena, const struct unit *unit, const char *stem);

/* Warns of what a recording says it lacks, and of its ranks that the step lacks, and adds those to the summary. */
void unit_report_lacks(const struct unit *unit, enum side side, const struct dump *dump, struct job_env *env);

/* At the end of a comparison: adds to the summary what was left out, and a dump that met itself. */
void plan_report_gaps(const struct plan *plan, struct job_env *env, const char *target);
