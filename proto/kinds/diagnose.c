#include "engine/diagnose/diagnose.h"
#include "proto/kinds/rows.h"

#define ENGINE_OPTIONS struct diagnose_options
#define MAPPINGS "--data_mapping --cell_mapping --api_mapping --layer_mapping"

static const struct flag options[] = {
    {"-tp", "--target_path", "PATH", "the run under test: a folder of steps, of ranks or of one rank; or a checkpoint",
     "target_path", .required = true, .path = PATH_READ, .describes_runs = true, SETS(target), TARGET_FORM},
    {"-gp", "--golden_path", "PATH", "the run to trust; without it, look for NaN and for unequal replicas",
     "golden_path", .never_empty = true, .path = PATH_READ, .describes_runs = true, SETS(golden),
     .form = {.label = "Golden", "Leave it empty to check the target alone"}},
    {NULL, "--noise", "DIR", "a second healthy run, whose differences from the golden run are noise", "noise_path",
     .never_empty = true, .path = PATH_READ, .describes_runs = true, SETS(noise)},
    {NULL, "--accept", "FILE", "a YAML list of known differences", "accept_path", .never_empty = true,
     .path = PATH_READ, .describes_runs = true, SETS(accept)},
    {NULL, "--html", "FILE", "also write the verdict as one page, to attach to a ticket", "html_path",
     .never_empty = true, .path = PATH_WRITTEN, .stays_local = true},
    {NULL, "survey", .field = "survey", .stays_local = true},
    {NULL, "--follow", .help = "judge each step as training writes it, until one diverges", "follow",
     .stays_local = true, SETS(follow)},
    MAPPING_OPTIONS(false),
    LAYOUT_OPTIONS,
    CLUSTER_OPTION,
    EXECUTOR_OPTIONS,
    {0},
};

static const struct option_rule rules[] = {
    {"--noise " MAPPINGS, NEEDS, .others = "--golden_path"},
    {"survey", EXCLUDES, "--html", .refusal = "survey and html_path cannot be given together"},
    {"--follow", EXCLUDES, "--html survey",
     "--follow runs in the daemon and writes no files, so it takes neither --executor nor --html", .fails_job = true},
    {"--rank_size", NEEDS, "--golden_path",
     "--rank_size compares two layouts, so it needs -gp; one run is checked rank by rank", .fails_job = true},
    LAYOUT_RULES,
    {0},
};

const struct job_kind diagnose_kind = {
    .id = DRIFT__JOB_REQUEST__KIND_DIAGNOSE,
    .command = "diagnose",
    .synopsis = "-tp PATH [-gp PATH] [FLAGS]",
    .purpose = "Tell a bug from rounding, and name the call at fault",
    .examples = "  drift diagnose -tp npu_dump -gp gpu_dump\n"
                "  drift diagnose -tp new -gp baseline --accept known.yaml --json\n"
                "  drift diagnose -tp run -gp baseline --follow\n"
                "  drift diagnose -tp run\n"
                "  drift diagnose -tp converted/ -gp original/model.safetensors\n",
    .options = options,
    .rules = rules,
    .form = {3, "Verdict", "Name the call at which two runs begin to differ"},
};
