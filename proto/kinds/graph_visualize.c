#include "engine/graph/visualize.h"
#include "proto/kinds/rows.h"

#define ENGINE_OPTIONS struct visualize_options

static const struct flag options[] = {
    {"-tp", "--target_path", "DIR", "the run under test: a folder of a rank, of ranks or of steps", "target_path",
     .required = true, .path = PATH_READ, SETS(target), TARGET_FORM},
    {"-gp", "--golden_path", "DIR", "the run to compare it with; without it, the target alone", "golden_path",
     .path = PATH_READ, SETS(golden), .form = {.label = "Golden", "Leave it empty to see the target alone"}},
    {"-o", "--output_path", "DIR", "where to write", "output_path", .required = true, .path = PATH_OUTPUT_FOLDER,
     SETS(output), OUTPUT_FORM},
    FUZZY_MATCH_OPTION,
    {"-oc", "--overflow_check", .help = "mark NaN, infinity and sudden growth", "overflow_check", SETS(overflow_check),
     .form = {.label = "Mark NaN, infinity and sudden growth"}},
    LAYER_MAPPING_OPTION(true),
    TENSOR_LOG_OPTION,
    {"-progress_log", "--is_print_progress_log", .help = "print progress as msprobe's viewer reads it"},
    LAYOUT_OPTIONS,
    {NULL, "--complete", .help = "changes nothing: every merge is complete", "complete"},
    {NULL, "--file_type", "db|json", "json writes a merged run as a dump", .field = "file_type"},
    CLUSTER_OPTION,
    EXECUTOR_OPTIONS,
    {0},
};

static const struct option_rule rules[] = {
    LAYOUT_RULES,
    {0},
};

const struct job_kind graph_visualize_kind = {
    .id = DRIFT__JOB_REQUEST__KIND_GRAPH_VISUALIZE,
    .command = "graph_visualize",
    .synopsis = "-tp DIR [-gp DIR] -o DIR [FLAGS]",
    .purpose = "Build or compare the models' graphs, and write a .vis.db file",
    .examples = "  drift graph_visualize -tp npu_dump -gp gpu_dump -o out\n"
                "  drift graph_visualize -tp npu_dump/step3 -o out -oc\n"
                "  drift graph_visualize -tp tp4_pp2 -gp single -o out --rank_size 8 1 --tp 4 1 --pp 2 1\n",
    .options = options,
    .rules = rules,
    .form = {1, "Graph", "Compare two runs as a tree of modules, and find the cause"},
};
