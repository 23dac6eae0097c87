/* history.h - named histories of perf-check, in an SQLite file of the user's.
 *
 * A history keeps every recorded result, and beside them its baseline, so judging costs the same at any age. The
 * caller provides the transaction, and rolls it back on failure.
 */
#pragma once

#include "runner/history/rows.h"

/* A packed PerfBaseline; empty if there is none yet. */
bool history_read_baseline(struct history *history, struct buffer *packed, struct error *err);

struct history_entry {
    const Drift__PerfResult *result;
    const char *label, *tag;
    int64_t time_ms;
};

/* Creates the history if need be, and gives the check's number. A passing check joins the baseline of each key that has
 * fewer than HISTORY_BASELINE_CHECKS. */
bool history_record(struct history *history, struct history_entry entry, uint64_t *number, struct error *err);
bool history_accept(struct history *history, struct error *err);
bool history_forget(struct history *history, struct error *err);

/* Does what the call asks, of the history that it names. The answer lives in the arena. */
Drift__PerfHistory *history_answer(struct history *history, const Drift__PerfHistoryCall *call, struct arena *arena,
                                   struct error *err);
