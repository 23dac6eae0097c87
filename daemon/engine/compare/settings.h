/* settings.h - a comparison's options, with msprobe 8's input file read and each flag's implications applied. */
#pragma once

#include "base/arena.h"
#include "engine/compare/compare.h"

struct compare_settings {
    struct compare_options options;
    bool advisor, accuracy_column;
    bool wants_stacks;
    const char *stack_path; /* NULL for the stack.json beside each target. */
};

bool compare_settings_resolve(struct arena *arena, struct job_env *env, const struct compare_options *options,
                              struct compare_settings *settings, struct error *err);
