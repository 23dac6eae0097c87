#include "proto/perf_check.h"

#include "base/scan.h"

bool perf_history_name_is_valid(const char *name, struct error *err)
{
    return (name[0] && strlen(name) <= PERF_HISTORY_NAME_MAX) ||
           error_set(err, "a history's name must have 1 to %d bytes", PERF_HISTORY_NAME_MAX);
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
