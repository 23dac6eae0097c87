#include "jobs/schema.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "runner/history/history.h"

enum { APPLICATION_ID = 0x64726674 /* "drft" */, READER_PATIENCE_MS = 1000 };

/* Entry N takes the file from version N to N + 1. Released entries never change. */
static const char *const upgrades[] = {
    "CREATE TABLE jobs ("
    "  id INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  uid INTEGER NOT NULL,"
    "  identity BLOB NOT NULL," /* jobs/identity.h */
    "  key TEXT,"
    "  tag TEXT NOT NULL,"
    "  cancelling INTEGER NOT NULL DEFAULT 0,"
    "  end_order INTEGER," /* Counts a user's jobs as they end. Both are NULL until then. */
    "  ended_ms INTEGER,"
    "  record BLOB NOT NULL);" /* A Job of drift.proto. */
    "CREATE INDEX jobs_by_user ON jobs (uid, id);"
    "CREATE UNIQUE INDEX jobs_by_key ON jobs (uid, key);"
    "CREATE INDEX jobs_by_end ON jobs (uid, end_order);"
    "CREATE TABLE tokens (" /* server/http/sessions.h */
    "  key BLOB PRIMARY KEY,"
    "  identity BLOB NOT NULL,"
    "  environment BLOB NOT NULL,"
    "  expires_ms INTEGER NOT NULL,"
    "  port INTEGER NOT NULL);"
    "CREATE INDEX jobs_by_age ON jobs (ended_ms);" HISTORY_TABLES,
    "CREATE TABLE listener (id INTEGER PRIMARY KEY, port INTEGER NOT NULL);", /* server/http/sessions.h */
};

bool schema_error(sqlite3 *db, struct error *err)
{
    int code = sqlite3_errcode(db);
    const char *path = sqlite3_db_filename(db, "main");

    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return error_set(err, "the job database %s is damaged (%s): " START_AFRESH, path, sqlite3_errmsg(db));
    if (code == SQLITE_FULL)
        return error_set(err, "the job database %s cannot grow: its disk is full", path);
    return error_set(err, "the job database %s: %s", path, sqlite3_errmsg(db));
}

bool schema_execute(sqlite3 *db, const char *sql, struct error *err)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK || schema_error(db, err);
}

static bool read_number(sqlite3 *db, const char *sql, int *number, struct error *err)
{
    sqlite3_stmt *query = NULL;
    bool ok = (sqlite3_prepare_v2(db, sql, -1, &query, NULL) == SQLITE_OK && sqlite3_step(query) == SQLITE_ROW) ||
              schema_error(db, err);

    *number = ok ? sqlite3_column_int(query, 0) : 0;
    sqlite3_finalize(query);
    return ok;
}

static bool check_file(sqlite3 *db, const char *path, int known, int *version, struct error *err)
{
    int application, tables, sound;

    if (!read_number(db, "PRAGMA application_id", &application, err) ||
        !read_number(db, "PRAGMA user_version", version, err) ||
        !read_number(db, "SELECT count(*) FROM sqlite_master", &tables, err))
        return false;
    if (*version < 0 || (application != APPLICATION_ID && (tables || *version)))
        return error_set(err, "%s is not a job database of drift: " START_AFRESH, path);
    if (*version > known)
        return error_set(err,
                         "the job database %s is from a newer drift (schema %d, and this one knows %d): "
                         "use that version, or " START_AFRESH,
                         path, *version, known);
    return read_number(db, "SELECT quick_check = 'ok' FROM pragma_quick_check(1)", &sound, err) &&
           (sound || error_set(err, "the job database %s is damaged: " START_AFRESH, path));
}

static bool upgrade(sqlite3 *db, const char *const *steps, int count, int version, struct error *err)
{
    bool ok = true;

    for (; ok && version < count; version++) {
        char *sql = xasprintf("BEGIN; %s PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT", steps[version],
                              APPLICATION_ID, version + 1);
        ok = schema_execute(db, sql, err);
        free(sql);
    }
    return ok;
}

/* The unix-excl layer locks the file for the whole process, and keeps the write-ahead log's index on the heap. So the
 * log needs no shared memory, which is what makes it unsafe on NFS, and yet two connections can use it. */
static bool connect_to(const char *path, sqlite3 **db, struct error *err)
{
    int code = sqlite3_open_v2(path, db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, "unix-excl");

    return code == SQLITE_OK || error_set(err, "cannot open the job database %s: %s", path, sqlite3_errstr(code));
}

sqlite3 *schema_open_reader(sqlite3 *first, struct error *err)
{
    sqlite3 *db = NULL;

    if (connect_to(sqlite3_db_filename(first, "main"), &db, err) &&
        sqlite3_busy_timeout(db, READER_PATIENCE_MS) == SQLITE_OK)
        return db;
    sqlite3_close(db);
    return NULL;
}

sqlite3 *schema_open_with(const char *path, const char *const *steps, int count, struct error *err)
{
    sqlite3 *db = NULL;
    int version = 0;

    if (connect_to(path, &db, err) && check_file(db, path, count, &version, err) &&
        schema_execute(db, "PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL", err) &&
        upgrade(db, steps, count, version, err))
        return db;
    if (db)
        sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_close(db);
    return NULL;
}

sqlite3 *schema_open(const char *path, struct error *err)
{
    return schema_open_with(path, upgrades, ARRAY_LEN(upgrades), err);
}
