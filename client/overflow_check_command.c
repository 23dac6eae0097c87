#include "client/job_command.h"

static const struct flag flags[] = {
    {"-i", "--input_path", "DIR", "one step of a run: the folder that holds the ranks", "input_path", .required = true},
    {"-o", "--output_path", "DIR", "where to write", "output_path", "./output", .value_is_optional = true},
    CLUSTER_FLAG,
    {0},
};

const struct command overflow_check_command = {
    .name = "overflow_check",
    .synopsis = "-i DIR [-o DIR]",
    .purpose = "Find where NaN or infinity first appears in one run",
    .examples = "  drift overflow_check -i npu_dump/step12 -o out\n",
    .flags = flags,
    .shared_flags = job_flags,
    .run = job_command_run,
};
