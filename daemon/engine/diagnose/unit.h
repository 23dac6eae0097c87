/* unit.h - one rank or one data-parallel replica in one step, from its files to a record for each of its ranks. */
#pragma once

#include "engine/diagnose/options.h"
#include "engine/diagnose/record.h"
#include "engine/plan/execute.h"

/* What all units of a job share. It does not change while they run. */
struct diagnose_job {
    const struct diagnose_options *options;
    struct job_env *env;
    const struct accept_list *accept; /* Or NULL. */
    struct mapping *mapping;          /* Or NULL. */
    struct meter *meter;
    bool follows_a_step;                     /* --follow has judged an earlier step. */
    bool has_several_steps, spreads_experts; /* From the plan. */
};

/* `records` are for the target's ranks, in their order. The first gets the figures. */
bool diagnose_unit(const struct diagnose_job *job, const struct open_unit *open, struct unit_record **records,
                   struct error *err);
