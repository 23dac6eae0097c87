/* visualize.h - the graph_visualize job: one or two dumps in, one .vis.db out. */
#pragma once

#include "engine/assemble/layout.h"
#include "engine/job/env.h"

struct visualize_options {
    const char *target;
    const char *golden; /* NULL builds the target alone. */
    const char *output;
    const char *layer_mapping; /* NULL when the flag is absent; "" for the flag without a file. */
    bool fuzzy_match, overflow_check, tensor_log;

    struct layout_flags layouts;
    bool writes_dumps; /* --file_type json. */
};

bool visualize_run(const struct visualize_options *options, struct job_env *env, struct error *err);
