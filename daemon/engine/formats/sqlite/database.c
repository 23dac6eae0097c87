#include "engine/formats/sqlite/database.h"

#include <errno.h>
#include <stdarg.h>
#include <unistd.h>

#include "base/file.h"

enum { BUSY_TIMEOUT_MS = 3000, CELL_BYTES_MAX = 256 << 20 };

static bool database_error(sqlite3 *db, struct error *err)
{
    const char *path = sqlite3_db_filename(db, "main");
    int failure = 0;

    /* SQLite calls a file corrupt if the disk fails to read it. */
    if (sqlite3_errcode(db) == SQLITE_CORRUPT &&
        sqlite3_file_control(db, "main", SQLITE_FCNTL_LAST_ERRNO, &failure) == SQLITE_OK && failure == EIO)
        return error_set(err, "%s: %s", path, strerror(failure));
    switch (sqlite3_errcode(db)) {
    case SQLITE_CORRUPT:
    case SQLITE_ERROR:
        return error_set(err, "%s is damaged (%s); run its job again", path, sqlite3_errmsg(db));
    case SQLITE_FULL:
        return error_set(err, "%s cannot grow: its disk is full", path);
    case SQLITE_READONLY:
        return error_set(err, "%s cannot be changed; copy it to a folder that you can write to", path);
    default:
        return error_set(err, "%s: %s", path, sqlite3_errmsg(db));
    }
}

sqlite3_stmt *database_prepare(sqlite3 *db, const char *sql, struct error *err)
{
    sqlite3_stmt *statement = NULL;

    if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK)
        database_error(db, err);
    return statement;
}

bool database_execute(sqlite3 *db, const char *sql, struct error *err)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK || database_error(db, err);
}

static void bind_all(sqlite3_stmt *statement, const char *types, va_list values)
{
    for (int i = 0; statement && types[i]; i++) {
        if (types[i] == 's') {
            struct str text = va_arg(values, struct str);

            sqlite3_bind_text(statement, i + 1, text.data ? text.data : "", (int)text.len, SQLITE_STATIC);
        } else if (types[i] == 'd') {
            sqlite3_bind_double(statement, i + 1, va_arg(values, double));
        } else {
            sqlite3_bind_int64(statement, i + 1, va_arg(values, int64_t));
        }
    }
}

bool database_run(sqlite3_stmt *statement, struct error *err, const char *types, ...)
{
    va_list values;

    va_start(values, types);
    bind_all(statement, types, values);
    va_end(values);
    bool ok = sqlite3_step(statement) == SQLITE_DONE || database_error(sqlite3_db_handle(statement), err);
    sqlite3_reset(statement);
    return ok;
}

struct sql_rows sql_open(sqlite3 *db, const char *sql, const char *types, ...)
{
    struct sql_rows rows = {.db = db};
    va_list values;

    rows.code = sqlite3_prepare_v2(db, sql, -1, &rows.row, NULL) == SQLITE_OK ? SQLITE_ROW : SQLITE_ERROR;
    va_start(values, types);
    bind_all(rows.row, types, values);
    va_end(values);
    return rows;
}

bool sql_next(struct sql_rows *rows)
{
    return rows->code == SQLITE_ROW && (rows->code = sqlite3_step(rows->row)) == SQLITE_ROW;
}

bool sql_close(struct sql_rows *rows, struct error *err)
{
    bool ok = rows->code == SQLITE_ROW || rows->code == SQLITE_DONE || database_error(rows->db, err);

    sqlite3_finalize(rows->row);
    return ok;
}

int64_t database_number(sqlite3 *db, const char *sql)
{
    struct sql_rows rows = sql_open(db, sql, "");
    int64_t number = sql_next(&rows) ? sqlite3_column_int64(rows.row, 0) : -1;

    sqlite3_finalize(rows.row);
    return number;
}

/* As a URI, so that no file name is taken for one. `code` tells whether its schema can be read. */
static sqlite3 *connect_to(const char *path, const char *options, int *code)
{
    struct buffer uri = {0};
    sqlite3 *db = NULL;

    buffer_add(&uri, path[0] == '/' ? STR("file:") : STR("file:./"));
    for (const char *at = path; *at; at++)
        buffer_printf(&uri, "%%%02x", (unsigned char)*at);
    buffer_printf(&uri, "%s", options);
    sqlite3_open_v2(buffer_cstr(&uri), &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, NULL);
    buffer_free(&uri);
    sqlite3_busy_timeout(db, BUSY_TIMEOUT_MS);
    sqlite3_limit(db, SQLITE_LIMIT_LENGTH, CELL_BYTES_MAX);
    sqlite3_db_config(db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    *code = sqlite3_exec(db, "SELECT 1 FROM sqlite_master LIMIT 1", NULL, NULL, NULL);
    return db;
}

static bool check_tables(sqlite3 *db, const char *path, const char *kind, const char *const *tables, struct error *err)
{
    for (; *tables; tables++) {
        if (sqlite3_table_column_metadata(db, "main", *tables, NULL, NULL, NULL, NULL, NULL, NULL) != SQLITE_OK)
            return error_set(err, "%s is not a %s: it has no table %s", path, kind, *tables);
    }
    return true;
}

sqlite3 *database_open(const char *path, const char *kind, const char *const *tables, struct error *err)
{
    uint64_t size;
    int code, fd = file_open(path, &size, err);

    if (fd < 0)
        return NULL;
    close(fd);
    sqlite3 *db = connect_to(path, "", &code);
    /* msprobe's viewer leaves a file in WAL mode, which needs a writable folder even to read. */
    if (code == SQLITE_CANTOPEN || code == SQLITE_READONLY) {
        sqlite3_close(db);
        db = connect_to(path, "?immutable=1&mode=ro", &code);
    }
    if (code == SQLITE_NOTADB)
        error_set(err, "%s is not a %s: it is no SQLite database", path, kind);
    else if (code != SQLITE_OK)
        database_error(db, err);
    else if (check_tables(db, path, kind, tables, err))
        return db;
    sqlite3_close(db);
    return NULL;
}

json_t *column_json(sqlite3_stmt *row, int column, json_type type)
{
    struct str text = column_str(row, column);
    json_t *json = text.len ? json_loadb(text.data, text.len, JSON_ALLOW_NUL, NULL) : NULL;

    if (json && json_typeof(json) == type)
        return json;
    json_decref(json);
    return NULL;
}
