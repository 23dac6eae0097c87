/* options.h - what a diagnose job is asked for. */
#pragma once

#include "engine/assemble/layout.h"
#include "engine/diagnose/sink.h"

struct diagnose_options {
    const char *target;
    const char *golden, *noise, *accept; /* Each may be NULL. */
    /* As in compare: NULL when the flag is absent, and "" for the flag without a file. */
    const char *data_mapping, *cell_mapping, *api_mapping, *layer_mapping;
    bool follow;                 /* It cannot be split. */
    struct layout_flags layouts; /* If any is given, the ranks of each run are merged. */
    struct diagnose_sink sink;
};
