#include "engine/compare/compare.h"
#include "proto/kinds/rows.h"

#define ENGINE_OPTIONS struct compare_options
#define OFFLINE_ONLY "(offline dumps and models) " NOT_YET

static const struct flag options[] = {
    {"-tp", "--target_path", "PATH", "the run under test: a dump.json, or a folder of ranks or steps", "target_path",
     .required = true, .unless = "--input_path", .path = PATH_READ, SETS(target), TARGET_FORM},
    {"-gp", "--golden_path", "PATH", "the run to compare it with, of the same kind", "golden_path", .required = true,
     .unless = "--input_path", .path = PATH_READ, SETS(golden), GOLDEN_FORM},
    OUTPUT_OPTION,
    FUZZY_MATCH_OPTION,
    {NULL, "--xlsx", .help = "write .xlsx instead of .csv", "xlsx", SETS(xlsx),
     .form = {.label = "Write xlsx, not CSV"}},
    MAPPING_OPTIONS(true),
    {"-da", "--diff_analyze", .help = "find the first call that differs, across ranks; writes JSON", "diff_analyze",
     SETS(diff_analyze)},
    TENSOR_LOG_OPTION,
    {NULL, "--consistent_check", .help = "match a training run with an inference run of one model", "consistent_check",
     .prevents_verdict = true},
    {NULL, "--backend", "fsdp|megatron", "the training framework, for --consistent_check", .field = "backend"},
    {"-m", "--mode", "MODE", .only = "auto"},
    {NULL, "--rank", .refusal = "(MindSpore kernel dumps) " NOT_YET},
    {NULL, "--step", .refusal = "(MindSpore kernel dumps) " NOT_YET},
    {"-fr", "--fusion_rule_file", .refusal = OFFLINE_ONLY},
    {"-qfr", "--quant_fusion_rule_file", .refusal = OFFLINE_ONLY},
    {"-cfr", "--close_fusion_rule_file", .refusal = OFFLINE_ONLY},
    {"-ofs", "--onnx_fusion_switch", .refusal = OFFLINE_ONLY},
    {NULL, "--input_data", .refusal = OFFLINE_ONLY},
    {NULL, "--input_shape", .refusal = OFFLINE_ONLY},
    {NULL, "--output_size", .refusal = OFFLINE_ONLY},
    {NULL, "--dym_shape_range", .refusal = OFFLINE_ONLY},

    {"-i", "--input_path", "FILE", "msprobe 8's JSON file that names the dumps; implies --xlsx", "input_path",
     .path = PATH_READ, SETS(input)},
    {"-f", "--fuzzy_match", .field = "fuzzy_match"},
    {"-s", "--stack_mode", .help = "with -i: take stacks from its stack_path", "stack_mode", SETS(stack_mode)},
    {"-c", "--compare_only", .help = "with -i: write no advice file", "compare_only", SETS(compare_only)},
    {"-hl", "--highlight", .help = "colour suspect rows; implies --xlsx", "highlight", SETS(highlight)},
    CLUSTER_OPTION,
    EXECUTOR_OPTIONS,
    {0},
};

static const struct option_rule rules[] = {
    {"--consistent_check", NEEDS, "--backend", .refusal = "--consistent_check and --backend must be given together"},
    {"--backend", NEEDS, "--consistent_check", .refusal = "--consistent_check and --backend must be given together"},
    {"--consistent_check", EXCLUDES, "--diff_analyze",
     .refusal = "--consistent_check writes a table, so it cannot be combined with -da"},
    {"--input_path", EXCLUDES, "--target_path --golden_path",
     .refusal = "-i names the dumps, so -tp and -gp cannot be given with it"},
    {0},
};

const struct job_kind compare_kind = {
    .id = DRIFT__JOB_REQUEST__KIND_COMPARE,
    .command = "compare",
    .synopsis = "-tp PATH -gp PATH [-o DIR] [FLAGS]",
    .purpose = "Compare two runs or checkpoints, and write a table for each rank",
    .examples = "  drift compare -tp npu_dump -gp gpu_dump -o out\n"
                "  drift compare -tp npu/step0/rank0/dump.json -gp gpu/step0/rank0/dump.json --xlsx\n"
                "  drift compare -tp new -gp baseline --fail-on error --json\n",
    .options = options,
    .rules = rules,
    .form = {2, "Table", "Compare two runs into a table with a row for each value"},
};
