/* database.h - an SQLite file that anyone may have written. Errors name the file. */
#pragma once

#include <jansson.h>
#include <sqlite3.h>

#include "base/column.h"
#include "base/error.h"
#include "base/str.h"

/* Opens it for writing too where that is allowed. `kind`, such as "vis.db", is for the message if it is none:
 * each of `tables`, which ends in NULL, must be a plain table. */
sqlite3 *database_open(const char *path, const char *kind, const char *const *tables, struct error *err);
/* Describes the connection's last failure. Returns false. */
bool database_error(sqlite3 *db, struct error *err);

sqlite3_stmt *database_prepare(sqlite3 *db, const char *sql, struct error *err);
bool database_execute(sqlite3 *db, const char *sql, struct error *err);
/* Runs a statement that gives no rows, and resets it. */
bool database_run(sqlite3_stmt *statement, struct error *err);

/* NULL unless the cell is JSON of that type. */
json_t *column_json(sqlite3_stmt *row, int column, json_type type);
/* The text is not copied. */
void bind_str(sqlite3_stmt *statement, int index, struct str text);
