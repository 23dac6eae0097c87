/* plan.h - turns the two paths of a comparison into its pairs of files. */
#pragma once

#include "base/arena.h"
#include "engine/job/env.h"

struct planned_pair {
    struct unit_id unit;
    const char *target, *golden; /* dump.json or debug.json. Either may turn out to be missing. */
    bool is_debug;
    const char *subfolder;   /* Of the output folder: "", "step3/" or "pynative/step3/". */
    const char *rank_folder; /* The target's, as "rank3"; "" for two files or two rank folders. */
};

struct plan {
    struct planned_pair *pairs; /* By step, then by rank. At least one. */
    size_t count;
    size_t failed_step_count; /* Steps that could not be paired. Each has had its error message. */
};

/* Warns of the steps and ranks that only one side has. */
bool plan_build(struct arena *arena, struct job_env *env, const char *target, const char *golden, struct plan *plan,
                struct error *err);

void plan_declare_units(const struct plan *plan, struct job_env *env);

/* What comes before the timestamp in a file's name: "step3/" "compare_result" "_rank0" "_". */
const char *planned_pair_prefix(struct arena *arena, const struct planned_pair *pair, const char *stem);

/* "step3/rank0: " to start a message with, or "" for two files. */
const char *planned_pair_label(struct arena *arena, const struct planned_pair *pair);
