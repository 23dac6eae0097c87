#include "proto/perf_check.h"

#include "base/scan.h"
#include "proto/kinds/rows.h"

static const struct flag options[] = {
    {NULL, "--perf-file", "FILE", "the results: JSON lines, or the benchmarks' logs", "perf_files", .takes_many = true,
     .required = true, .path = PATH_READ, .form = {.label = "Results", "One file on each line"}},
    {NULL, "--baseline-file", "FILE", "what they should match", "baseline_files", .takes_many = true,
     .never_empty = true, .path = PATH_READ, .form = {.label = "Baseline", "One file on each line"}},
    {NULL, "--history", "NAME", "or take the baseline from this history", "history", .never_empty = true,
     .form = {.label = "History", "Its name, in place of a baseline"}},
    {NULL, "--history-file", "FILE", "keep histories there, not in your state folder", "history_file",
     .never_empty = true, .path = PATH_WRITTEN},
    {NULL, "--record", .help = "add this check to the history", .field = "record",
     .form = {.label = "Add this check to the history"}},
    {NULL, "--label", "TEXT", "to know it by, such as a commit", .field = "label"},
    {NULL, "--time-threshold", "X", "the change allowed to a latency key (default: 0.15)", "time_threshold",
     .never_empty = true, .not_negative = true},
    {NULL, "--bandwidth-threshold", "X", "and to a throughput key (default: 0.05)", "bandwidth_threshold",
     .never_empty = true, .not_negative = true},
    {NULL, "--strict", .help = "mscclpp's rule: the last sample alone counts, faster fails, missing passes",
     .field = "strict"},
    {NULL, "--fail-on", "LIST", "fail also on any of faster,noisy,new,missing", "fail_on", .never_empty = true},
    BENCHMARK_LOG_OPTIONS,
    {NULL, "--cluster", "FILE", "measure efficiency against this cluster's links", "cluster_path", .never_empty = true,
     .path = PATH_READ},
    {NULL, "--min-efficiency", "X", "fail below this, at each series' largest size", "min_efficiency",
     .never_empty = true, .not_negative = true},
    {0},
};

static const struct option_rule rules[] = {
    {"--record", NEEDS, "--history", .refusal = "--record needs --history NAME"},
    {"--history-file", NEEDS, "--history", .refusal = "--history-file needs --history NAME"},
    {"", NEEDS, "--baseline-file --history --cluster",
     .refusal = "one of --baseline-file, --history and --cluster is required"},
    {"--baseline-file", EXCLUDES, .others = "--history"},
    {"--label", NEEDS, .others = "--record"},
    {"--min-efficiency", NEEDS, .others = "--cluster"},
    {0},
};

static bool check_fail_on(const Drift__PerfCheck *check, struct error *err)
{
    static const struct str choices[] = {STR_INIT("faster"), STR_INIT("noisy"), STR_INIT("new"), STR_INIT("missing")};

    for (size_t i = 0; i < check->n_fail_on; i++) {
        for (struct str rest = str_from(check->fail_on[i]); rest.len;) {
            struct str status = scan_trim(scan_until(&rest, ','));

            if (!str_is_one_of(status, choices, ARRAY_LEN(choices)))
                return error_set(err, "--fail-on takes faster, noisy, new and missing, not '%.*s'", STR_ARG(status));
        }
    }
    return true;
}

static bool check_texts(const Drift__JobRequest *request, struct error *err)
{
    const Drift__PerfCheck *check = request->perf_check;

    if (strlen(check->label) > PERF_LABEL_MAX)
        return error_set(err, "--label is longer than the limit of %d bytes", PERF_LABEL_MAX);
    return (!check->history[0] || perf_history_name_is_valid(check->history, err)) && check_fail_on(check, err);
}

const struct job_kind perf_check_kind = {
    .id = DRIFT__JOB_REQUEST__KIND_PERF_CHECK,
    .command = "perf-check",
    .synopsis = "--perf-file FILE... [--baseline-file FILE... | --history NAME] [--cluster FILE]",
    .purpose = "Decide whether collective benchmarks got slower",
    .examples = "  drift perf-check --perf-file run1.log run2.log run3.log --baseline-file baseline.jsonl\n"
                "  drift perf-check --perf-file *.log --history h100-nightly --record --label \"$COMMIT\"\n"
                "  drift perf-check --perf-file all_reduce.log --cluster cluster.json --min-efficiency 0.6\n",
    .options = options,
    .rules = rules,
    .check = check_texts,
    .uses_histories = true,
    .form = {6, "Benchmarks", "Decide whether collective benchmarks got slower"},
};
