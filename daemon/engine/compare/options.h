/* options.h - what the user asks of a compare job. */
#pragma once

#include "engine/pair/pairing.h"

struct compare_options {
    const char *target, *golden; /* NULL with `input`. */
    const char *output;
    bool xlsx, fuzzy_match, diff_analyze, tensor_log;
    /* NULL when the flag is absent; "" for the flag without a file. */
    const char *data_mapping, *cell_mapping, *api_mapping, *layer_mapping;
    enum backend consistent_check;

    /* The command line of msprobe 8. */
    const char *input; /* A JSON file that names the two dumps, or NULL. */
    bool stack_mode, compare_only, highlight;
};
