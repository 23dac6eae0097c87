/* Reading a history: its checks, and each key's trend through them. */
#include <stdlib.h>

#include "engine/perf/gate.h"
#include "runner/history/history.h"

struct point {
    uint64_t check;
    double time;
};

struct key_trend {
    Drift__PerfTrend trend;
    VECTOR(struct point) points; /* Newest first. */
    bool streak_is_over;
};

struct history_lookup {
    struct arena *arena;
    struct map by_key;
    VECTOR(struct key_trend *) trends;
    bool is_before_accept; /* Walking back, an accepted check has been reached. */
    const Drift__PerfResult *latest;
};

static char *column_text(sqlite3_stmt *row, int column, struct arena *arena)
{
    const char *text = (const char *)sqlite3_column_text(row, column);

    return message_string_in(arena, text ? text : "", PERF_LABEL_MAX);
}

static bool list_histories(struct history *history, Drift__PerfHistory *answer, struct arena *arena, struct error *err)
{
    sqlite3_stmt *query = history_prepare(history,
                                          "SELECT name, checks, time_ms, passed FROM perf_histories JOIN perf_checks"
                                          " ON history = id AND number = checks WHERE owner = 0 ORDER BY name",
                                          err);
    int code;

    answer->histories = ARENA_ARRAY(arena, Drift__PerfHistoryEntry *, HISTORY_NAMES_MAX);
    while ((code = sqlite3_step(query)) == SQLITE_ROW && answer->n_histories < HISTORY_NAMES_MAX) {
        Drift__PerfHistoryEntry *entry = message_new(&drift__perf_history_entry__descriptor, arena);

        entry->name = column_text(query, 0, arena);
        entry->checks = (uint64_t)sqlite3_column_int64(query, 1);
        entry->time_ms = sqlite3_column_int64(query, 2);
        entry->verdict = sqlite3_column_int(query, 3) ? "PASS" : "FAIL";
        answer->histories[answer->n_histories++] = entry;
    }
    return history_finish(history, query, code, err);
}

static bool is_slower(const Drift__PerfRow *row)
{
    return strcmp(row->status, "slower") == 0 || (strcmp(row->status, "noisy") == 0 && row->fails && row->change > 0);
}

/* A check that did not measure the key neither ends its streak nor begins it. */
static void add_point(struct history_lookup *lookup, const Drift__PerfRow *row, uint64_t check)
{
    Drift__PerfKey key = perf_row_key(row);
    struct map_entry *entry = history_key_entry(&lookup->by_key, &key);
    struct key_trend *key_trend = entry->pointer;

    if (!key_trend) {
        key_trend = entry->pointer = ARENA_NEW(lookup->arena, struct key_trend);
        drift__perf_trend__init(&key_trend->trend);
        key_trend->trend.key = arena_copy(lookup->arena, &key, sizeof key);
        VECTOR_PUSH(lookup->trends, key_trend);
    }
    VECTOR_PUSH(key_trend->points, (struct point){check, row->time});
    key_trend->streak_is_over |= lookup->is_before_accept || !is_slower(row);
    if (!key_trend->streak_is_over) {
        key_trend->trend.has_slower_since_case = DRIFT__PERF_TREND__HAS_SLOWER_SINCE_SLOWER_SINCE;
        key_trend->trend.slower_since = check;
    }
}

static void list_problems(Drift__PerfHistoryCheck *check, const Drift__PerfResult *result, struct arena *arena)
{
    struct map seen;

    map_init(&seen, arena, 0);
    check->problems = ARENA_ARRAY(arena, char *, result->n_problems);
    for (size_t i = 0; i < result->n_problems; i++) {
        bool is_new;

        map_put(&seen, str_from(result->problems[i]->problem), &is_new);
        if (is_new)
            check->problems[check->n_problems++] = result->problems[i]->problem;
    }
}

static Drift__PerfHistoryCheck *add_check(struct history_lookup *lookup, sqlite3_stmt *row,
                                          const Drift__PerfResult *result)
{
    Drift__PerfHistoryCheck *check = message_new(&drift__perf_history_check__descriptor, lookup->arena);

    check->number = (uint64_t)sqlite3_column_int64(row, 0);
    check->time_ms = sqlite3_column_int64(row, 1);
    check->label = column_text(row, 2, lookup->arena);
    check->accepted = sqlite3_column_int(row, 3) != 0;
    check->verdict = perf_result_passed(result) ? "PASS" : "FAIL";
    check->hosts = result->hosts;
    check->n_hosts = result->n_hosts;
    check->counts = ARENA_ARRAY(lookup->arena, Drift__PerfHistoryCheck__CountsEntry *, result->n_counts);
    for (size_t i = 0; i < result->n_counts; i++) {
        Drift__PerfHistoryCheck__CountsEntry *count =
            message_new(&drift__perf_history_check__counts_entry__descriptor, lookup->arena);

        count->key = result->counts[i]->key;
        count->value = result->counts[i]->value;
        check->counts[check->n_counts++] = count;
    }
    list_problems(check, result, lookup->arena);
    lookup->latest = lookup->latest ? lookup->latest : result;
    lookup->is_before_accept |= check->accepted;
    for (size_t i = 0; i < result->n_rows; i++) {
        if (result->rows[i]->n_times)
            add_point(lookup, result->rows[i], check->number);
    }
    return check;
}

/* The array is filled from its end. */
static bool read_checks(struct history *history, struct history_lookup *lookup, Drift__PerfHistory *answer,
                        struct error *err)
{
    sqlite3_stmt *query = history_prepare(
        history,
        "SELECT number, time_ms, label, accepted, result FROM perf_checks WHERE history = ?1 ORDER BY number DESC",
        err);
    const Drift__PerfResult *result = NULL;
    size_t bytes = 0;
    int code;

    answer->checks = ARENA_ARRAY(lookup->arena, Drift__PerfHistoryCheck *, HISTORY_SHOWN_CHECKS_MAX);
    answer->checks += HISTORY_SHOWN_CHECKS_MAX;
    while ((code = sqlite3_step(query)) == SQLITE_ROW && answer->n_checks < HISTORY_SHOWN_CHECKS_MAX &&
           bytes < HISTORY_SHOWN_BYTES_MAX &&
           (result = history_unpack(history, &drift__perf_result__descriptor, query, 4, lookup->arena, err))) {
        bytes += (size_t)sqlite3_column_bytes(query, 4);
        *--answer->checks = add_check(lookup, query, result);
        answer->n_checks++;
    }
    return history_finish(history, query, code, err) && (result || code == SQLITE_DONE);
}

static bool add_baselines(struct history *history, struct history_lookup *lookup, struct error *err)
{
    const Drift__PerfBaseline *baseline = history_load_baseline(history, lookup->arena, err);

    for (size_t i = 0; baseline && i < baseline->n_keys; i++) {
        Drift__PerfBaselineKey *key = baseline->keys[i];
        struct key_trend *key_trend = history_key_entry(&lookup->by_key, key->key)->pointer;

        if (!key_trend || !key->n_times)
            continue;
        sort_numbers(key->times, key->n_times);
        key_trend->trend.has_baseline_case = DRIFT__PERF_TREND__HAS_BASELINE_BASELINE;
        key_trend->trend.baseline = sorted_median(key->times, key->n_times);
    }
    return baseline != NULL;
}

static void add_statuses(struct history_lookup *lookup)
{
    const Drift__PerfResult *result = lookup->latest;

    for (size_t i = 0; result && i < result->n_rows; i++) {
        const Drift__PerfRow *row = result->rows[i];
        Drift__PerfKey key = perf_row_key(row);
        struct key_trend *key_trend = history_key_entry(&lookup->by_key, &key)->pointer;

        if (!key_trend)
            continue;
        key_trend->trend.status = row->status;
        key_trend->trend.fails = row->fails;
        for (size_t k = 0; !row->has_fails_case && k < result->n_failing; k++)
            key_trend->trend.fails |= strcmp(result->failing[k], row->status) == 0;
    }
}

static Drift__PerfTrend *finish_trend(struct key_trend *key_trend, struct arena *arena)
{
    Drift__PerfTrend *trend = &key_trend->trend;
    size_t count = trend->n_checks = trend->n_times = key_trend->points.count;

    trend->checks = ARENA_ARRAY(arena, uint64_t, count);
    trend->times = ARENA_ARRAY(arena, double, count);
    for (size_t i = 0; i < count; i++) {
        trend->checks[i] = key_trend->points.items[count - 1 - i].check;
        trend->times[i] = key_trend->points.items[count - 1 - i].time;
    }
    free(key_trend->points.items);
    return trend;
}

static bool read_history(struct history *history, Drift__PerfHistory *answer, struct arena *arena, struct error *err)
{
    struct history_lookup lookup = {.arena = arena};

    map_init(&lookup.by_key, arena, 0);
    bool ok = history_find(history, true, err) && read_checks(history, &lookup, answer, err) &&
              add_baselines(history, &lookup, err);

    add_statuses(&lookup);
    answer->name = (char *)arena_str(arena, str_from(history->name)).data;
    answer->total = (uint64_t)history->checks;
    answer->trends = ARENA_ARRAY(arena, Drift__PerfTrend *, lookup.trends.count);
    for (size_t i = 0; i < lookup.trends.count; i++)
        answer->trends[answer->n_trends++] = finish_trend(lookup.trends.items[i], arena);
    free(lookup.trends.items);
    return ok;
}

static bool act(struct history *history, Drift__PerfHistoryAction action, struct error *err)
{
    history->code = DRIFT__ERROR_CODE__ERROR_CODE_INVALID;
    if ((history->name[0] || action) && !perf_history_name_is_valid(history->name, err))
        return false;
    if (action == DRIFT__PERF_HISTORY_ACTION__PERF_HISTORY_ACTION_ACCEPT)
        return history_accept(history, err);
    if (action == DRIFT__PERF_HISTORY_ACTION__PERF_HISTORY_ACTION_FORGET)
        return history_forget(history, err);
    return !action || history_refuse(history, DRIFT__ERROR_CODE__ERROR_CODE_UNSUPPORTED, err,
                                     "driftd " DRIFT_VERSION " does not know this action on a history");
}

Drift__PerfHistory *history_answer(struct history *history, const Drift__PerfHistoryCall *call, struct arena *arena,
                                   struct error *err)
{
    Drift__PerfHistory *answer = message_new(&drift__perf_history__descriptor, arena);
    bool lists = !call->name[0] || call->action == DRIFT__PERF_HISTORY_ACTION__PERF_HISTORY_ACTION_FORGET;

    history->name = call->name;
    return act(history, call->action, err) && (lists ? list_histories : read_history)(history, answer, arena, err)
               ? answer
               : NULL;
}
