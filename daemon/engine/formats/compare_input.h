/* compare_input.h - the file of `compare -i`, in which msprobe 8 names the two dumps. */
#pragma once

#include "base/arena.h"
#include "engine/job/env.h"

struct compare_input {
    const char *path; /* The caller's to set. */
    const char *target, *golden;
    const char *stack_path; /* Or NULL. */
    bool tensor_log;
};

bool compare_input_read(struct arena *arena, struct job_env *env, struct compare_input *read, struct error *err);
