#include "runner/history/history.h"

#include <inttypes.h>

#include "base/column.h"
#include "runner/history/rows.h"

#define BUSY DRIFT__ERROR_CODE__ERROR_CODE_BUSY
#define INVALID DRIFT__ERROR_CODE__ERROR_CODE_INVALID

/* What a check costs besides its result, so that empty ones count too. */
enum { CHECK_OVERHEAD = 512 };

static bool execute(struct history *history, const char *sql, struct error *err)
{
    sqlite3_stmt *statement = history_prepare(history, sql, err);

    return history_finish(history, statement, sqlite3_step(statement), err);
}

bool history_read_baseline(struct history *history, struct buffer *packed, struct error *err)
{
    sqlite3_stmt *query =
        history_prepare(history, "SELECT baseline FROM perf_histories WHERE owner = ?2 AND name = ?3", err);
    int code = sqlite3_step(query);

    if (code == SQLITE_ROW)
        buffer_add(packed, column_str(query, 0));
    return history_finish(history, query, code, err);
}

static void add_to_key(Drift__PerfBaselineKey *key, const Drift__PerfRow *row, struct arena *arena)
{
    double *times = ARENA_ARRAY(arena, double, key->n_times + row->n_times);

    if (key->n_times)
        memcpy(times, key->times, key->n_times * sizeof *times);
    memcpy(times + key->n_times, row->times, row->n_times * sizeof *times);
    key->times = times;
    key->n_times += row->n_times;
    key->target = row->target;
    key->checks++;
}

/* Returns whether the baseline has changed. It borrows from the result afterwards. */
static bool join_baseline(Drift__PerfBaseline *baseline, const Drift__PerfResult *result, struct arena *arena)
{
    Drift__PerfBaselineKey **keys = ARENA_ARRAY(arena, Drift__PerfBaselineKey *, baseline->n_keys + result->n_rows);
    bool changed = false;
    struct map known;

    map_init(&known, arena, baseline->n_keys);
    for (size_t i = 0; i < baseline->n_keys; i++)
        history_key_entry(&known, baseline->keys[i]->key)->pointer = keys[i] = baseline->keys[i];
    baseline->keys = keys;
    for (size_t i = 0; i < result->n_rows; i++) {
        Drift__PerfKey wanted = perf_row_key(result->rows[i]);

        if (!result->rows[i]->n_times)
            continue;
        struct map_entry *entry = history_key_entry(&known, &wanted);
        Drift__PerfBaselineKey *key = entry->pointer;
        if (!key) {
            key = entry->pointer = keys[baseline->n_keys++] = ARENA_NEW(arena, Drift__PerfBaselineKey);
            drift__perf_baseline_key__init(key);
            key->key = arena_copy(arena, &wanted, sizeof wanted);
        }
        if (key->checks < HISTORY_BASELINE_CHECKS) {
            add_to_key(key, result->rows[i], arena);
            changed = true;
        }
    }
    return changed;
}

static bool save_baseline(struct history *history, const Drift__PerfBaseline *baseline, struct error *err)
{
    struct buffer packed = {0};

    if (protobuf_c_message_get_packed_size(&baseline->base) > HISTORY_BASELINE_MAX)
        return history_refuse(
            history, BUSY, err,
            "the baseline of '%s' would be over the limit of %d bytes: record fewer keys under one name", history->name,
            HISTORY_BASELINE_MAX);
    message_pack(&packed, &baseline->base);
    sqlite3_stmt *update = history_prepare(history, "UPDATE perf_histories SET baseline = ?4 WHERE id = ?1", err);
    sqlite3_bind_blob64(update, 4, packed.data, packed.len, SQLITE_STATIC);
    bool ok = history_finish(history, update, sqlite3_step(update), err);
    buffer_free(&packed);
    return ok;
}

static bool check_room(struct history *history, size_t size, struct error *err)
{
    if (size > HISTORY_RESULT_MAX)
        return history_refuse(history, INVALID, err,
                              "the result has %zu bytes, and a history takes at most %d: record fewer keys at a time",
                              size, HISTORY_RESULT_MAX);
    sqlite3_stmt *query = history_prepare(
        history, "SELECT count(*), total(bytes) + total(length(baseline)) FROM perf_histories WHERE owner = ?2", err);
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
        history_prepare(history, "SELECT number FROM perf_checks WHERE history = ?1 AND tag = ?4", err);

    sqlite3_bind_text(query, 4, tag, -1, SQLITE_STATIC);
    int code = sqlite3_step(query);
    *number = code == SQLITE_ROW ? (uint64_t)sqlite3_column_int64(query, 0) : 0;
    return history_finish(history, query, code, err);
}

static bool insert_check(struct history *history, struct history_entry entry, size_t size, struct error *err)
{
    sqlite3_stmt *count =
        history_prepare(history,
                        "INSERT INTO perf_histories (owner, name, checks, bytes) VALUES (?2, ?3, 1, ?4)"
                        " ON CONFLICT (owner, name) DO UPDATE SET checks = checks + 1, bytes = bytes + ?4",
                        err);
    struct buffer packed = {0};

    sqlite3_bind_int64(count, 4, (int64_t)size + CHECK_OVERHEAD);
    if (!history_finish(history, count, sqlite3_step(count), err) || !history_find(history, true, err))
        return false;
    sqlite3_stmt *insert =
        history_prepare(history,
                        "INSERT INTO perf_checks (history, number, tag, time_ms, label, passed, result)"
                        " VALUES (?1, ?4, ?5, ?6, ?7, ?8, ?9)",
                        err);
    message_pack(&packed, &entry.result->base);
    sqlite3_bind_int64(insert, 4, history->checks);
    sqlite3_bind_text(insert, 5, entry.tag, -1, SQLITE_STATIC);
    sqlite3_bind_int64(insert, 6, entry.time_ms);
    sqlite3_bind_text(insert, 7, entry.label, -1, SQLITE_STATIC);
    sqlite3_bind_int(insert, 8, perf_result_passed(entry.result));
    sqlite3_bind_blob64(insert, 9, packed.len ? packed.data : "", packed.len, SQLITE_STATIC);
    bool ok = history_finish(history, insert, sqlite3_step(insert), err);
    buffer_free(&packed);
    return ok;
}

static bool extend_baseline(struct history *history, const Drift__PerfResult *result, struct error *err)
{
    struct arena arena = {0};
    Drift__PerfBaseline *baseline = history_load_baseline(history, &arena, err);
    bool ok = baseline && (!join_baseline(baseline, result, &arena) || save_baseline(history, baseline, err));

    arena_free(&arena);
    return ok;
}

bool history_record(struct history *history, struct history_entry entry, uint64_t *number, struct error *err)
{
    size_t size = protobuf_c_message_get_packed_size(&entry.result->base);

    if (!history_find(history, false, err) || !find_tag(history, entry.tag, number, err))
        return false;
    if (*number)
        return true;
    if (!check_room(history, size, err) || !insert_check(history, entry, size, err))
        return false;
    *number = (uint64_t)history->checks;
    return !perf_result_passed(entry.result) || extend_baseline(history, entry.result, err);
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
    Drift__PerfBaseline baseline = DRIFT__PERF_BASELINE__INIT;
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
    join_baseline(&baseline, result, arena);
    return save_baseline(history, &baseline, err) &&
           execute(history,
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
    return history_find(history, true, err) && execute(history, "DELETE FROM perf_checks WHERE history = ?1", err) &&
           execute(history, "DELETE FROM perf_histories WHERE id = ?1", err);
}
