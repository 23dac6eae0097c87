#include "proto/perf_check.h"

#include <math.h>

#include "base/scan.h"

bool perf_history_name_is_valid(const char *name, struct error *err)
{
    return (name[0] && strlen(name) <= PERF_HISTORY_NAME_MAX) ||
           error_set(err, "a history's name must have 1 to %d bytes", PERF_HISTORY_NAME_MAX);
}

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

static bool check_fraction(bool given, double fraction, const char *flag, struct error *err)
{
    return !given || (isfinite(fraction) && fraction >= 0) || error_set(err, "%s must not be negative", flag);
}

static bool check_paths(const ProtobufCBinaryData *paths, size_t count, const char *flag, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!paths[i].len)
            return error_set(err, "%s has an empty path", flag);
    }
    return true;
}

bool perf_check_is_valid(const Drift__PerfCheck *check, struct error *err)
{
    bool has_history = check->history[0];

    if (!check->n_perf_files)
        return error_set(err, "--perf-file is required");
    if (!has_history && (check->record || check->history_file.len))
        return error_set(err, "%s needs --history NAME", check->record ? "--record" : "--history-file");
    if (!check->n_baseline_files && !has_history && !check->cluster_path.len)
        return error_set(err, "one of --baseline-file, --history and --cluster is required");
    if (check->n_baseline_files && has_history)
        return error_set(err, "--baseline-file and --history cannot be given together");
    if (check->label[0] && !check->record)
        return error_set(err, "--label needs --record");
    if (strlen(check->label) > PERF_LABEL_MAX)
        return error_set(err, "--label is longer than the limit of %d bytes", PERF_LABEL_MAX);
    if (check->has_min_efficiency_case && !check->cluster_path.len)
        return error_set(err, "--min-efficiency needs --cluster");
    return (!has_history || perf_history_name_is_valid(check->history, err)) && check_fail_on(check, err) &&
           check_paths(check->perf_files, check->n_perf_files, "--perf-file", err) &&
           check_paths(check->baseline_files, check->n_baseline_files, "--baseline-file", err) &&
           check_fraction(check->has_time_threshold_case, check->time_threshold, "--time-threshold", err) &&
           check_fraction(check->has_bandwidth_threshold_case, check->bandwidth_threshold, "--bandwidth-threshold",
                          err) &&
           check_fraction(check->has_min_efficiency_case, check->min_efficiency, "--min-efficiency", err);
}

bool perf_check_fails_on(const Drift__PerfCheck *check, const char *status)
{
    for (size_t i = 0; i < check->n_fail_on; i++) {
        for (struct str rest = str_from(check->fail_on[i]); rest.len;) {
            if (str_equal(scan_trim(scan_until(&rest, ',')), str_from(status)))
                return true;
        }
    }
    return false;
}

uint64_t perf_result_count(const Drift__PerfResult *result, const char *status)
{
    for (size_t i = 0; i < result->n_counts; i++) {
        if (strcmp(result->counts[i]->key, status) == 0)
            return result->counts[i]->value;
    }
    return 0;
}

bool perf_result_passed(const Drift__PerfResult *result)
{
    return strcmp(result->verdict, "PASS") == 0;
}

Drift__PerfKey perf_row_key(const Drift__PerfRow *row)
{
    Drift__PerfKey key = DRIFT__PERF_KEY__INIT;

    key.name = row->name;
    key.kernel = row->kernel;
    key.ranks = row->ranks;
    key.rankspernode = row->rankspernode;
    key.type = row->type;
    key.redop = row->redop;
    key.place = row->place;
    key.size = row->size;
    return key;
}
