/* merge_result.h - the merge_result job: the ranks' compare results side by side in one workbook. */
#pragma once

#include "engine/job/env.h"

struct merge_result_options {
    const char *input, *output, *config;
};

bool merge_result_run(const struct merge_result_options *options, struct job_env *env, struct error *err);
