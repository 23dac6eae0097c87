#include "runner/history/baseline.h"

#include <math.h>

#include "engine/perf/gate.h"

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

static bool is_slower_than(const Drift__PerfBaselineKey *key, const Drift__PerfRow *row, struct arena *arena)
{
    bool is_latency = perf_target_parse(str_from(key->target)) == TARGET_LATENCY;
    double threshold = fmax(row->threshold, is_latency ? PERF_USUAL_TIME_THRESHOLD : PERF_USUAL_BANDWIDTH_THRESHOLD);

    if (!key->n_times)
        return false;
    double *times = arena_copy(arena, key->times, key->n_times * sizeof *times);
    sort_numbers(times, key->n_times);
    return row->time > sorted_median(times, key->n_times) * (1 + threshold);
}

/* Returns whether the baseline has changed. It borrows from the result afterwards. */
static bool join(Drift__PerfBaseline *baseline, const Drift__PerfResult *result, bool judge_again, struct arena *arena)
{
    Drift__PerfBaselineKey **keys = ARENA_ARRAY(arena, Drift__PerfBaselineKey *, baseline->n_keys + result->n_rows);
    size_t count = baseline->n_keys;
    bool changed = false;
    struct map known;

    map_init(&known, arena, count);
    for (size_t i = 0; i < count; i++)
        history_key_entry(&known, baseline->keys[i]->key)->pointer = keys[i] = baseline->keys[i];
    for (size_t i = 0; i < result->n_rows; i++) {
        const Drift__PerfRow *row = result->rows[i];
        Drift__PerfKey wanted = perf_row_key(row);

        if (!row->n_times)
            continue;
        struct map_entry *entry = history_key_entry(&known, &wanted);
        Drift__PerfBaselineKey *key = entry->pointer;
        if (!key) {
            key = entry->pointer = keys[count++] = ARENA_NEW(arena, Drift__PerfBaselineKey);
            drift__perf_baseline_key__init(key);
            key->key = arena_copy(arena, &wanted, sizeof wanted);
        }
        if (key->checks < HISTORY_BASELINE_CHECKS && !(judge_again && is_slower_than(key, row, arena))) {
            add_to_key(key, row, arena);
            changed = true;
        }
    }
    baseline->keys = keys;
    baseline->n_keys = count;
    return changed;
}

static bool save(struct history *history, const Drift__PerfBaseline *baseline, struct error *err)
{
    struct buffer packed = {0};

    if (protobuf_c_message_get_packed_size(&baseline->base) > HISTORY_BASELINE_MAX)
        return history_refuse(
            history, DRIFT__ERROR_CODE__ERROR_CODE_BUSY, err,
            "the baseline of '%s' would be over the limit of %d bytes: record fewer keys under one name", history->name,
            HISTORY_BASELINE_MAX);
    message_pack(&packed, &baseline->base);
    bool ok = history_save_baseline(history, buffer_str(&packed), err);
    buffer_free(&packed);
    return ok;
}

static bool extend(struct history *history, const Drift__PerfResult *result, bool judge_again, struct error *err)
{
    struct arena arena = {0};
    Drift__PerfBaseline *baseline = history_load_baseline(history, &arena, err);
    bool ok = baseline && (!join(baseline, result, judge_again, &arena) || save(history, baseline, err));

    arena_free(&arena);
    return ok;
}

bool baseline_extend(struct history *history, const Drift__PerfResult *result, struct error *err)
{
    return extend(history, result, false, err);
}

bool baseline_restart(struct history *history, const Drift__PerfResult *result, struct error *err)
{
    return history_save_baseline(history, STR(""), err) && extend(history, result, false, err);
}

/* A check that is damaged, or for which the baseline has no room, must not stop every other history from opening. */
bool baseline_rebuild(struct history *history, struct error *err)
{
    sqlite3_stmt *query = history_prepare(
        history,
        "SELECT result FROM perf_checks WHERE history = ?1 AND (passed OR accepted) AND number >="
        " (SELECT coalesce(max(number), 0) FROM perf_checks WHERE history = ?1 AND accepted) ORDER BY number",
        err);
    bool ok = query && history_save_baseline(history, STR(""), err);
    int code = SQLITE_DONE;

    while (ok && (code = sqlite3_step(query)) == SQLITE_ROW) {
        struct arena arena = {0};
        const Drift__PerfResult *result =
            history_unpack(history, &drift__perf_result__descriptor, query, 0, &arena, err);

        ok = !result || extend(history, result, true, err) || history->code == DRIFT__ERROR_CODE__ERROR_CODE_BUSY;
        arena_free(&arena);
    }
    return history_finish(history, query, code, err) && ok;
}
