/* rows.h - the tables that hold histories, their limits, and the statements on them. */
#pragma once

#include <sqlite3.h>

#include "base/arena.h"
#include "base/map.h"
#include "proto/perf_check.h"

/* A part of both stored formats. A change needs a new version of each. */
#define HISTORY_TABLES \
    "CREATE TABLE perf_histories (" \
    "  id INTEGER PRIMARY KEY," \
    "  owner INTEGER NOT NULL," /* A uid in a job database (old_check.h), and otherwise 0. */ \
    "  name TEXT NOT NULL," \
    "  checks INTEGER NOT NULL DEFAULT 0," \
    "  bytes INTEGER NOT NULL DEFAULT 0," \
    "  baseline BLOB," /* A PerfBaseline of drift.proto. */ \
    "  UNIQUE (owner, name));" \
    "CREATE TABLE perf_checks (" \
    "  history INTEGER NOT NULL," \
    "  number INTEGER NOT NULL," \
    "  tag TEXT NOT NULL," /* The job's, so that one that runs again is recorded once. */ \
    "  time_ms INTEGER NOT NULL," \
    "  label TEXT NOT NULL," \
    "  passed INTEGER NOT NULL," \
    "  accepted INTEGER NOT NULL DEFAULT 0," \
    "  result BLOB NOT NULL," /* A PerfResult. */ \
    "  PRIMARY KEY (history, number)," \
    "  UNIQUE (history, tag));"

enum {
    HISTORY_BASELINE_CHECKS = 20,
    HISTORY_RESULT_MAX = 4 << 20,
    HISTORY_BASELINE_MAX = 16 << 20,
    /* For each file. */
    HISTORY_NAMES_MAX = 1000,
    HISTORY_BYTES_MAX = 1 << 30,
    /* A reading gives the latest checks, within both limits. */
    HISTORY_SHOWN_CHECKS_MAX = 1000,
    HISTORY_SHOWN_BYTES_MAX = 16 << 20,
};

/* Set the first two. After a failure, `code` tells its kind. */
struct history {
    sqlite3 *db;
    const char *name;
    Drift__ErrorCode code;
    int64_t id, checks; /* 0 while it does not exist. */
};

/* Binds ?1 to the history's id and ?2 to the name. NULL on failure. */
sqlite3_stmt *history_prepare(struct history *history, const char *sql, struct error *err);
/* Finalizes a statement whose last step gave `code`. Takes NULL, for which it fails and leaves the error alone. */
bool history_finish(struct history *history, sqlite3_stmt *statement, int code, struct error *err);
bool history_execute(struct history *history, const char *sql, struct error *err);
/* Sets `id` and `checks`. */
bool history_find(struct history *history, bool must_exist, struct error *err);
bool history_refuse(struct history *history, Drift__ErrorCode code, struct error *err, const char *format, ...)
    PRINTF_LIKE(4, 5);

struct stored_check {
    const char *tag, *label;
    int64_t time_ms;
    bool passed, accepted;
    struct str result; /* A packed PerfResult. */
};

/* Gives the check the next number, which `checks` is afterwards. Creates the history if need be. */
bool history_append(struct history *history, struct stored_check check, struct error *err);
bool history_save_baseline(struct history *history, struct str packed, struct error *err);

/* Into the arena. NULL if the column is damaged. */
void *history_unpack(struct history *history, const ProtobufCMessageDescriptor *type, sqlite3_stmt *row, int column,
                     struct arena *arena, struct error *err);
Drift__PerfBaseline *history_load_baseline(struct history *history, struct arena *arena, struct error *err);

/* The key's entry in a map, whose pointer is NULL at first. */
struct map_entry *history_key_entry(struct map *map, const Drift__PerfKey *key);
