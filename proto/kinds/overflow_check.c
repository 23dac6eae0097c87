#include "engine/overflow/overflow_check.h"
#include "proto/kinds/rows.h"

#define ENGINE_OPTIONS struct overflow_check_options

static const struct flag options[] = {
    {"-i", "--input_path", "DIR", "one step of a run: the folder that holds the ranks", "input_path", .required = true,
     .path = PATH_READ, SETS(input), .form = {.label = "Step folder", "It holds a folder for each rank"}},
    OUTPUT_OPTION,
    CLUSTER_OPTION,
    {0},
};

const struct job_kind overflow_check_kind = {
    .id = DRIFT__JOB_REQUEST__KIND_OVERFLOW_CHECK,
    .command = "overflow_check",
    .synopsis = "-i DIR [-o DIR]",
    .purpose = "Find where NaN or infinity first appears in one run",
    .examples = "  drift overflow_check -i npu_dump/step12 -o out\n",
    .options = options,
    .form = {4, "Overflow", "Find where NaN or infinity first appears across ranks"},
};
