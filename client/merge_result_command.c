#include "client/job_command.h"

static const struct flag flags[] = {
    {"-i", "--input_dir", "DIR", "the folder of compare's results", "input_dir", .required = true},
    {"-o", "--output_dir", "DIR", "where to write", "output_dir", .required = true},
    {"-config", "--config-path", "FILE", "a YAML file that lists the APIs and metrics", "config_path",
     .required = true},
    {0},
};

const struct command merge_result_command = {
    .name = "merge_result",
    .synopsis = "-i DIR -o DIR -config FILE",
    .purpose = "Lay the ranks' compare results side by side in one workbook",
    .examples = "  drift merge_result -i out -o merged -config all_reduce.yaml\n",
    .flags = flags,
    .shared_flags = job_flags,
    .run = job_command_run,
};
