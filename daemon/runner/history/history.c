#include "runner/history/history.h"

#include <inttypes.h>

#include "base/column.h"
#include "runner/history/baseline.h"

#define BUSY DRIFT__ERROR_CODE__ERROR_CODE_BUSY
#define INVALID DRIFT__ERROR_CODE__ERROR_CODE_INVALID

bool history_read_baseline(struct history *history, struct buffer *packed, struct error *err)
{
    sqlite3_stmt *query =
        history_prepare(history, "SELECT baseline FROM perf_histories WHERE owner = 0 AND name = ?2", err);
    int code = sqlite3_step(query);

    if (code == SQLITE_ROW)
        buffer_add(packed, column_str(query, 0));
    return history_finish(history, query, code, err);
}

static bool check_room(struct history *history, size_t size, struct error *err)
{
    if (size > HISTORY_RESULT_MAX)
        return history_refuse(history, INVALID, err,
                              "the result has %zu bytes, and a history takes at most %d: record fewer keys at a time",
                              size, HISTORY_RESULT_MAX);
    sqlite3_stmt *query = history_prepare(
        history, "SELECT count(*), total(bytes) + total(length(baseline)) FROM perf_histories WHERE owner = 0", err);
    int code = sqlite3_step(query);
    int64_t names = sqlite3_column_int64(query, 0) + !history->id;
    double bytes = sqlite3_column_double(query, 1) + (double)size;

    return history_finish(history, query, code, err) &&
           ((names <= HISTORY_NAMES_MAX && bytes <= HISTORY_BYTES_MAX) ||
            history_refuse(history, BUSY, err,
                           "your histories are at the limit of %d names or %d bytes; `drift perf forget` removes one",
                           HISTORY_NAMES_MAX, HISTORY_BYTES_MAX));
}

static bool find_tag(struct history *history, const char *tag, uint64_t *number, struct error *err)
{
    sqlite3_stmt *query =
        history_prepare(history, "SELECT number FROM perf_checks WHERE history = ?1 AND tag = ?3", err);

    sqlite3_bind_text(query, 3, tag, -1, SQLITE_STATIC);
    int code = sqlite3_step(query);
    *number = code == SQLITE_ROW ? (uint64_t)sqlite3_column_int64(query, 0) : 0;
    return history_finish(history, query, code, err);
}

static bool insert_check(struct history *history, struct history_entry entry, struct error *err)
{
    struct buffer packed = {0};

    message_pack(&packed, &entry.result->base);
    bool ok =
        history_append(history,
                       (struct stored_check){entry.tag, entry.label, entry.time_ms,
                                             .passed = perf_result_passed(entry.result), .result = buffer_str(&packed)},
                       err);
    buffer_free(&packed);
    return ok;
}

bool history_record(struct history *history, struct history_entry entry, uint64_t *number, struct error *err)
{
    size_t size = protobuf_c_message_get_packed_size(&entry.result->base);

    if (!history_find(history, false, err) || !find_tag(history, entry.tag, number, err))
        return false;
    if (*number)
        return true;
    if (!check_room(history, size, err) || !insert_check(history, entry, err))
        return false;
    *number = (uint64_t)history->checks;
    return !perf_result_passed(entry.result) || baseline_extend(history, entry.result, err);
}

/* A check that shares no key with the baseline is sound: accepting it is how a history moves to other keys. */
static const char *find_flaw(const Drift__PerfResult *result)
{
    bool has_samples = false;

    for (size_t i = 0; i < result->n_problems; i++) {
        if (strcmp(result->problems[i]->problem, "incomplete") == 0)
            return "has a run that is incomplete";
        if (strcmp(result->problems[i]->problem, "wrong") == 0)
            return "found wrong values";
    }
    for (size_t i = 0; i < result->n_rows; i++)
        has_samples |= result->rows[i]->n_times > 0;
    return perf_result_count(result, "wrong") ? "found wrong values" : has_samples ? NULL : "has no samples";
}

static bool accept_latest(struct history *history, struct arena *arena, struct error *err)
{
    sqlite3_stmt *query = history_prepare(
        history, "SELECT (SELECT result FROM perf_checks WHERE history = ?1 ORDER BY number DESC LIMIT 1)", err);
    int code = sqlite3_step(query);
    const Drift__PerfResult *result =
        code == SQLITE_ROW ? history_unpack(history, &drift__perf_result__descriptor, query, 0, arena, err) : NULL;

    if (!history_finish(history, query, code, err) || !result)
        return false;
    const char *flaw = find_flaw(result);
    if (flaw)
        return history_refuse(history, INVALID, err, "check %" PRId64 " of '%s' %s, so it cannot be a baseline",
                              history->checks, history->name, flaw);
    return baseline_restart(history, result, err) &&
           history_execute(history,
                           "UPDATE perf_checks SET accepted = 1 WHERE history = ?1"
                           " AND number = (SELECT checks FROM perf_histories WHERE id = ?1)",
                           err);
}

bool history_accept(struct history *history, struct error *err)
{
    struct arena arena = {0};
    bool ok = history_find(history, true, err) && accept_latest(history, &arena, err);

    arena_free(&arena);
    return ok;
}

bool history_forget(struct history *history, struct error *err)
{
    return history_find(history, true, err) &&
           history_execute(history, "DELETE FROM perf_checks WHERE history = ?1", err) &&
           history_execute(history, "DELETE FROM perf_histories WHERE id = ?1", err);
}
