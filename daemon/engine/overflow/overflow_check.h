/* overflow_check.h - the overflow_check job: where NaN or infinity first appears in one step of a run. */
#pragma once

#include "engine/job/env.h"

struct overflow_check_options {
    const char *input, *output;
};

bool overflow_check_run(const struct overflow_check_options *options, struct job_env *env, struct error *err);
