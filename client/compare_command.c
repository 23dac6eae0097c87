#include "client/job_command.h"
#include "client/mapping_flags.h"
#include "client/slurm_flags.h"

#define OFFLINE_ONLY "(offline dumps and models) " NOT_YET

static const struct flag flags[] = {
    {"-tp", "--target_path", "PATH", "the run under test: a dump.json, or a folder of ranks or steps",
     .field = "target_path"},
    {"-gp", "--golden_path", "PATH", "the run to compare it with, of the same kind", .field = "golden_path"},
    {"-o", "--output_path", "DIR", "where to write", "output_path", "./output", .value_is_optional = true},
    {NULL, "--xlsx", .help = "write .xlsx instead of .csv", "xlsx"},
    {"-fm", "--fuzzy_match", .help = "match calls whose numbers differ", "fuzzy_match"},
    MAPPING_FLAGS,
    {"-da", "--diff_analyze", .help = "find the first call that differs, across ranks; writes JSON", "diff_analyze"},
    {"-tensor_log", "--is_print_compare_log", .help = "print the metrics of each tensor", "tensor_log"},
    {NULL, "--consistent_check", .help = "match a training run with an inference run of one model", "consistent_check"},
    {NULL, "--backend", "fsdp|megatron", "the training framework, for --consistent_check", .field = "backend"},
    {"-m", "--mode", .value = "MODE"},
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

    {"-i", "--input_path", "FILE", "msprobe 8's JSON file that names the dumps; implies --xlsx", .field = "input_path"},
    {"-f", "--fuzzy_match", .field = "fuzzy_match"},
    {"-s", "--stack_mode", .help = "with -i: take stacks from its stack_path", "stack_mode"},
    {"-c", "--compare_only", .help = "with -i: write no advice file", "compare_only"},
    {"-hl", "--highlight", .help = "colour suspect rows; implies --xlsx", "highlight"},
    CLUSTER_FLAG,
    EXECUTOR_FLAGS,
    {0},
};

static bool has_value(const struct arguments *arguments, const char *name)
{
    const char *value = argument(arguments, name);

    return value && value[0];
}

static bool check(const struct arguments *arguments, struct error *err)
{
    const char *mode = argument(arguments, "--mode");
    bool target = has_value(arguments, "--target_path"), golden = has_value(arguments, "--golden_path");

    if (mode && strcmp(mode, "auto") != 0)
        return error_set(err, "--mode %s " NOT_YET ", which has only --mode auto", mode);
    if (!argument(arguments, "--consistent_check") != !argument(arguments, "--backend"))
        return error_set(err, "--consistent_check and --backend must be given together");
    if (argument(arguments, "--consistent_check") && argument(arguments, "--diff_analyze"))
        return error_set(err, "--consistent_check writes a table, so it cannot be combined with -da");
    if (argument(arguments, "--data_mapping") && !has_value(arguments, "--data_mapping"))
        return error_set(err, "--data_mapping needs a file");
    if (has_value(arguments, "--input_path"))
        return (!target && !golden) || error_set(err, "-i names the dumps, so -tp and -gp cannot be given with it");
    return (target && golden) || error_set(err, "%s is required", target ? "-gp/--golden_path" : "-tp/--target_path");
}

const struct command compare_command = {
    .name = "compare",
    .synopsis = "-tp PATH -gp PATH [-o DIR] [FLAGS]",
    .purpose = "Compare two dumps, and write a table for each rank",
    .examples = "  drift compare -tp npu_dump -gp gpu_dump -o out\n"
                "  drift compare -tp npu/step0/rank0/dump.json -gp gpu/step0/rank0/dump.json --xlsx\n"
                "  drift compare -tp new -gp baseline --fail-on error --json\n",
    .flags = flags,
    .shared_flags = job_flags,
    .check = check,
    .run = job_command_run,
};
