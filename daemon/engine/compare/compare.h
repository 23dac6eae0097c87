/* compare.h - the compare job: two dumps in, a table for each rank out. */
#pragma once

#include "engine/compare/options.h"
#include "engine/job/env.h"

bool compare_run(const struct compare_options *options, struct job_env *env, struct error *err);
