/* schema.h - opening jobs.db: its tables, its version, and what to tell the user when it fails. */
#pragma once

#include <sqlite3.h>

#include "base/error.h"

/* What to tell the user of a file that cannot be used. */
#define START_AFRESH "move it away to start with no jobs"

/* Creates or upgrades the file. One that is damaged, foreign or newer is refused without a write. */
sqlite3 *schema_open(const char *path, struct error *err);
/* The same for any schema: step N is the SQL that takes version N to N + 1, in one transaction. */
sqlite3 *schema_open_with(const char *path, const char *const *steps, int count, struct error *err);
/* A second connection to the same file, for another thread. It reads while the first writes and syncs. */
sqlite3 *schema_open_reader(sqlite3 *first, struct error *err);

/* Describes the connection's last failure. Returns false. */
bool schema_error(sqlite3 *db, struct error *err);
bool schema_execute(sqlite3 *db, const char *sql, struct error *err);
