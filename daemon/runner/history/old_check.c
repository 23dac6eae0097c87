#include "runner/history/old_check.h"

#include "base/column.h"

#define SELECT_CHECK \
    "SELECT perf_checks.rowid, id, name, tag, time_ms, label, passed, accepted, result," \
    " iif(number = 1, baseline, NULL) FROM perf_checks CROSS JOIN perf_histories ON history = id WHERE "

static const char select_next[] = SELECT_CHECK "?1 IN (owner, -1) AND perf_checks.rowid > ?2 ORDER BY 1 LIMIT 1";
/* It is asked for at every use of a history, so it must not walk through the checks of other users. */
static const char select_newest[] =
    SELECT_CHECK "perf_checks.rowid = (SELECT max(perf_checks.rowid) FROM perf_histories"
                 " CROSS JOIN perf_checks ON history = id WHERE ?1 IN (owner, -1))";

static ProtobufCBinaryData column_bytes(sqlite3_stmt *row, int column, struct arena *arena)
{
    struct str bytes = arena_str(arena, column_str(row, column));

    return (ProtobufCBinaryData){bytes.len, (uint8_t *)bytes.data};
}

Drift__OldCheck *old_check_read(sqlite3 *store, int64_t owner, int64_t after, struct arena *arena)
{
    Drift__OldCheck *check = message_new(&drift__old_check__descriptor, arena);
    sqlite3_stmt *query = NULL;
    int code = sqlite3_prepare_v2(store, after == OLD_CHECK_NEWEST ? select_newest : select_next, -1, &query, NULL);

    if (code == SQLITE_OK) {
        sqlite3_bind_int64(query, 1, owner);
        sqlite3_bind_int64(query, 2, after);
        code = sqlite3_step(query);
    }
    if (code == SQLITE_ROW) {
        check->row = sqlite3_column_int64(query, 0);
        check->history = sqlite3_column_int64(query, 1);
        check->name = column_bytes(query, 2, arena);
        check->tag = column_bytes(query, 3, arena);
        check->time_ms = sqlite3_column_int64(query, 4);
        check->label = column_bytes(query, 5, arena);
        check->passed = sqlite3_column_int(query, 6) != 0;
        check->accepted = sqlite3_column_int(query, 7) != 0;
        check->result = column_bytes(query, 8, arena);
        check->baseline = column_bytes(query, 9, arena);
    } else if (code != SQLITE_DONE && !str_starts_with(str_from(sqlite3_errmsg(store)), STR("no such table"))) {
        /* A daemon that is starting for the first time has no tables yet. */
        check->problem = bytes_from(arena_str(arena, str_from(sqlite3_errmsg(store))).data);
    }
    sqlite3_finalize(query);
    return check;
}
