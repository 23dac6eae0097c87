/* rows.h - the rows that several kinds of job have in their tables, and how a row names a member of the engine's
 * options.
 *
 * A kind's file defines ENGINE_OPTIONS as the struct that its analysis takes. Only that struct's layout is used, so the
 * client still links no engine.
 */
#pragma once

#include "proto/job_kind.h"

/* clang-format off */

/* A path is NULL when it is not given. So is a mapping, which is "" when it is given without a file. */
#define SETS(name) \
    .member = {.type = _Generic(((ENGINE_OPTIONS *)0)->name, bool: MEMBER_BOOL, const char *: MEMBER_TEXT), \
               offsetof(ENGINE_OPTIONS, name)}
#define SETS_LIST(items, count) \
    .member = {_Generic(((ENGINE_OPTIONS *)0)->items, const int64_t *: MEMBER_NUMBERS, char *const *: MEMBER_TEXTS), \
               offsetof(ENGINE_OPTIONS, items), offsetof(ENGINE_OPTIONS, count)}

#define TARGET_FORM .form = {.label = "Target", "The run under test"}
#define GOLDEN_FORM .form = {.label = "Golden", "The run that you trust", .required = true}
#define OUTPUT_FORM .form = {.label = "Output folder", .initial = "output"}

#define OUTPUT_OPTION \
    {"-o", "--output_path", "DIR", "where to write", "output_path", "./output", .value_is_optional = true, \
     .required = true, .path = PATH_OUTPUT_FOLDER, SETS(output), OUTPUT_FORM}

#define FUZZY_MATCH_OPTION \
    {"-fm", "--fuzzy_match", .help = "match calls whose numbers differ", "fuzzy_match", SETS(fuzzy_match), \
     .form = {.label = "Match calls without their numbers"}}

#define TENSOR_LOG_OPTION \
    {"-tensor_log", "--is_print_compare_log", .help = "print the metrics of each tensor", "tensor_log", \
     SETS(tensor_log)}

/* For the kinds that report ranks. */
#define CLUSTER_OPTION \
    {NULL, "--cluster", "FILE", "name the host and device of each rank (default: as in driftd.conf)", "cluster_path", \
     .of_request = true, .path = PATH_READ}

/* `in_form` is whether they are among the first options of the kind's form. */
#define LAYER_MAPPING_OPTION(in_form) \
    {"-lm", "--layer_mapping", "FILE", "match models whose layers are named differently", "layer_mapping", \
     .value_is_optional = true, .path = PATH_READ, .describes_runs = true, SETS(layer_mapping), \
     .form = {.label = (in_form) ? "Layer mapping" : NULL}}

#define MAPPING_OPTIONS(in_form) \
    {"-dm", "--data_mapping", "FILE", "pair values by name, as this YAML file says", "data_mapping", \
     .path = PATH_READ, .describes_runs = true, SETS(data_mapping), .form = {.label = (in_form) ? "Data mapping" : NULL}}, \
    {"-cm", "--cell_mapping", "FILE", "match renamed modules, or MindSpore's with PyTorch's", "cell_mapping", \
     .value_is_optional = true, .path = PATH_READ, .describes_runs = true, SETS(cell_mapping), \
     .form = {.label = (in_form) ? "Module mapping" : NULL}}, \
    {"-am", "--api_mapping", "FILE", "match replaced APIs, or MindSpore's with PyTorch's", "api_mapping", \
     .value_is_optional = true, .path = PATH_READ, .describes_runs = true, SETS(api_mapping), \
     .form = {.label = (in_form) ? "API mapping" : NULL}}, \
    LAYER_MAPPING_OPTION(in_form)

#define LAYOUT_LIST .takes_list = true, .one_per_run = true, .describes_runs = true
#define LAYOUT_SIZES(size) LAYOUT_LIST, SETS_LIST(layouts.sizes[size].values, layouts.sizes[size].count)

#define LAYOUT_OPTIONS \
    {NULL, "--rank_size", "N", "merge parallel layouts: the number of ranks of the target, then of the golden run", \
     "layouts.rank_size", LAYOUT_SIZES(LAYOUT_RANK_SIZE), \
     .memory_note = "a merge needs room for all the ranks of one replica at once"}, \
    {NULL, "--tp", "N", "the tensor-parallel size of each", "layouts.tp", LAYOUT_SIZES(LAYOUT_TP)}, \
    {NULL, "--pp", "N", "the pipeline-parallel size of each", "layouts.pp", LAYOUT_SIZES(LAYOUT_PP)}, \
    {NULL, "--vpp", "N", "the model chunks on a stage of each; 1 if absent", "layouts.vpp", LAYOUT_SIZES(LAYOUT_VPP)}, \
    {NULL, "--order", "ORDER", "the dimensions of each, fastest first; tp-cp-ep-dp-pp if absent", "layouts.order", \
     LAYOUT_LIST, SETS_LIST(layouts.orders, layouts.order_count)}

#define LAYOUT_RULES \
    {"--tp --pp --vpp --order", NEEDS, "--rank_size", .reason = "which turns merging on", .fails_job = true}, \
    {"--rank_size", NEEDS, "--tp", .reason = "with a value for each run", .fails_job = true}, \
    {"--rank_size", NEEDS, "--pp", .reason = "with a value for each run", .fails_job = true}

/* A kind that has these can run on Slurm, if its analysis uses the loop of engine/job/units.h. */
#define EXECUTOR_OPTIONS \
    {NULL, "--executor", "local|slurm", "where to run (default: local, or as in driftd.conf)", \
     .field = "execution.executor"}, \
    {NULL, "--partition", "NAME", "with Slurm: the partition", .field = "execution.partition"}, \
    {NULL, "--account", "NAME", "with Slurm: the account to charge", .field = "execution.account"}, \
    {NULL, "--sbatch-option", "OPTION", "with Slurm: as in --sbatch-option=--time=30; may be repeated", \
     .field = "execution.sbatch_options"}, \
    {NULL, "--slurm-tasks", "N", "with Slurm: the size of the job array (default: by the size of the input)", \
     .field = "execution.slurm_tasks"}, \
    {NULL, "--slurm-dir", "DIR", "with Slurm: a shared folder for unfinished work (default: the output's, or .)", \
     "execution.slurm_dir", .path = PATH_WRITTEN}

/* Of perf-check, and of `drift perf import`. */
#define BENCHMARK_LOG_OPTIONS \
    {NULL, "--name", "COLLECTIVE", "for a log that does not tell", "name", .never_empty = true}, \
    {NULL, "--ranks", "N", "likewise", "ranks", .never_empty = true}, \
    {NULL, "--ranks-per-node", "N", "likewise", "ranks_per_node", .never_empty = true}

/* clang-format on */
