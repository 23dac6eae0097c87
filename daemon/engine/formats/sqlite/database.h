/* database.h - an SQLite file that anyone may have written. Errors name the file. */
#pragma once

#include <jansson.h>
#include <sqlite3.h>

#include "base/column.h"
#include "base/error.h"

/* Opens it for writing too where that is allowed. `kind`, such as "vis.db", is for the message if it is none:
 * each of `tables`, which ends in NULL, must be a plain table. */
sqlite3 *database_open(const char *path, const char *kind, const char *const *tables, struct error *err);

sqlite3_stmt *database_prepare(sqlite3 *db, const char *sql, struct error *err);
bool database_execute(sqlite3 *db, const char *sql, struct error *err);

/* Below, `types` has a letter for each parameter that follows: i for an int64_t, d for a double (NaN becomes NULL), and
 * s for a struct str, which is not copied. */

/* Runs a statement that gives no rows, and resets it. */
bool database_run(sqlite3_stmt *statement, struct error *err, const char *types, ...);

/* The result of a query. Any failure ends the rows, and sql_close() reports it. */
struct sql_rows {
    sqlite3 *db;
    sqlite3_stmt *row;
    int code;
};

struct sql_rows sql_open(sqlite3 *db, const char *sql, const char *types, ...);
bool sql_next(struct sql_rows *rows);
bool sql_close(struct sql_rows *rows, struct error *err);

/* The first cell of a query without parameters, or -1. */
int64_t database_number(sqlite3 *db, const char *sql);

/* NULL unless the cell is JSON of that type. */
json_t *column_json(sqlite3_stmt *row, int column, json_type type);
