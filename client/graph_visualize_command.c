#include "client/job_command.h"

#define NO_MERGING "(merging parallel layouts) " NOT_YET

static const struct flag flags[] = {
    {"-tp", "--target_path", "DIR", "the run under test: a folder of a rank, of ranks or of steps", "target_path",
     .required = true},
    {"-gp", "--golden_path", "DIR", "the run to compare it with; without it, the target alone", .field = "golden_path"},
    {"-o", "--output_path", "DIR", "where to write", "output_path", .required = true},
    {"-lm", "--layer_mapping", "FILE", "match models whose layers are named differently", "layer_mapping",
     .value_is_optional = true},
    {"-fm", "--fuzzy_match", .help = "match calls whose numbers differ", "fuzzy_match"},
    {"-oc", "--overflow_check", .help = "mark NaN, infinity and sudden growth", "overflow_check"},
    {"-tensor_log", "--is_print_compare_log", .help = "print the metrics of each tensor", "tensor_log"},
    {"-progress_log", "--is_print_progress_log", .help = "print progress as msprobe's viewer reads it"},
    {NULL, "--rank_size", .refusal = NO_MERGING},
    {NULL, "--tp", .refusal = NO_MERGING},
    {NULL, "--pp", .refusal = NO_MERGING},
    {NULL, "--vpp", .refusal = NO_MERGING},
    {NULL, "--order", .refusal = NO_MERGING},
    {NULL, "--file_type", .refusal = NOT_YET},
    {0},
};

const struct command graph_visualize_command = {
    .name = "graph_visualize",
    .synopsis = "-tp DIR [-gp DIR] -o DIR [FLAGS]",
    .purpose = "Build or compare the models' graphs, and write a .vis.db file",
    .examples = "  drift graph_visualize -tp npu_dump -gp gpu_dump -o out\n"
                "  drift graph_visualize -tp npu_dump/step3 -o out -oc\n",
    .flags = flags,
    .shared_flags = job_flags,
    .run = job_command_run,
};
