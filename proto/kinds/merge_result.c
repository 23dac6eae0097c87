#include "engine/merge_result/merge_result.h"
#include "proto/kinds/rows.h"

#define ENGINE_OPTIONS struct merge_result_options

static const struct flag options[] = {
    {"-i", "--input_dir", "DIR", "the folder of compare's results", "input_dir", .required = true, .path = PATH_READ,
     SETS(input), .form = {.label = "Results folder"}},
    {"-o", "--output_dir", "DIR", "where to write", "output_dir", .required = true, .path = PATH_OUTPUT_FOLDER,
     SETS(output), .form = {.label = "Output folder"}},
    {"-config", "--config-path", "FILE", "a YAML file that lists the APIs and metrics", "config_path", .required = true,
     .path = PATH_READ, SETS(config), .form = {.label = "Configuration"}},
    {0},
};

const struct job_kind merge_result_kind = {
    .id = DRIFT__JOB_REQUEST__KIND_MERGE_RESULT,
    .command = "merge_result",
    .synopsis = "-i DIR -o DIR -config FILE",
    .purpose = "Lay the ranks' compare results side by side in one workbook",
    .examples = "  drift merge_result -i out -o merged -config all_reduce.yaml\n",
    .options = options,
    .form = {5, "Merge", "Set the tables of several ranks side by side"},
};
