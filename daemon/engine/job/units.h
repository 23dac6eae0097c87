/* units.h - the loop over a job's units, which other processes may run in this one's place.
 *
 * An analysis plans, calls env_run_units() once, and concludes. When the job is split over a cluster, every process
 * runs that same analysis from its start: one stops here to weigh the units, each task runs some of them and saves what
 * they leave, and the last loads all of that and concludes. So planning must be cheap and give the same units each
 * time. The units' messages, staged files, tally and findings travel by themselves.
 */
#pragma once

#include "engine/job/env.h"
#include "engine/job/part.h"

typedef void unit_input_visitor(void *visitor, const char *path);

struct unit_work {
    void *context;
    size_t count;
    parallel_task *run;
    /* Names each dump that the unit reads. */
    void (*inputs)(void *context, size_t unit, unit_input_visitor *visit, void *visitor);
    /* Saves or loads what the unit has left for the conclusion. A saved unit is not needed again, and may be freed. */
    void (*pass_unit)(void *context, size_t unit, struct part *part);
    /* Optional: the same for what units gather in one place. It comes before the units that ran since its last call,
     * while no worker is busy. Loading adds to what is there. */
    bool (*pass_shared)(void *context, struct part *part, struct error *err);
};

/* True once every unit has run, here or elsewhere. On false the analysis only frees its memory and fails. */
static inline bool env_run_units(struct job_env *env, const struct unit_work *work, struct error *err)
{
    if (env->split)
        return env->split->run_units(env->split, env, work, err);
    parallel_for(env->parallel, work->count, work->run, work->context);
    return true;
}
