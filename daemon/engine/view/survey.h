/* survey.h - what diagnose saw at every op, kept in an SQLite file for the dashboard: the error, the noise floor, the
 * op's part in the verdict, and which ops made its inputs. survey_writer.h makes the file, which is a cache: only the
 * version that wrote it reads it. */
#pragma once

#include <sqlite3.h>

#include "base/alloc.h"
#include "base/error.h"
#include "engine/model/run.h"

enum { SURVEY_VERSION = 1, SURVEY_OPS_MAX = 1 << 24, SURVEY_UNIT_SHIFT = 32 };

/* Ends a SELECT from `ops` or `layers` with the rows of one step and rank, which are its parameters, in order. */
#define SURVEY_ROWS_OF_UNIT \
    "WHERE id >= (SELECT id << 32 FROM units WHERE step = ?1 AND rank = ?2) " \
    "AND id < (SELECT (id + 1) << 32 FROM units WHERE step = ?1 AND rank = ?2) ORDER BY id"

/* In order of weight, so that the largest stands for a group of ops. */
enum survey_role { ROLE_UNPAIRED, ROLE_CLEAN, ROLE_INHERITS, ROLE_CAUSE, ROLE_COUNT };
extern const char *const survey_role_names[ROLE_COUNT];

struct survey_input {
    struct str name;   /* Such as "input.0". */
    uint32_t producer; /* An earlier op of the same unit. */
};

struct survey_op {
    struct str name;
    float error, floor; /* NaN where nothing could be measured. */
    enum survey_role role;
    uint32_t input_count;
    struct survey_input *inputs;
};

struct survey {
    sqlite3 *db;
    VECTOR(struct unit_id) units; /* By step, then rank. */

    /* The unit that is loaded. */
    const struct unit_id *loaded; /* Among `units`, or NULL. */
    uint64_t serial;              /* Differs for each load in the process, and is never 0. */
    VECTOR(struct survey_op) ops; /* In order of execution. */
    struct arena arena;
};

struct survey *survey_open(const char *path, struct error *err);
void survey_close(struct survey *survey);

/* A graph of one step or rank calls it 0 whatever its folder's name, so a survey's only
 * step, or rank, answers to 0 too. An absent unit fails with errno_value ENOENT. */
bool survey_load_unit(struct survey *survey, struct unit_id id, struct error *err);

/* A step or a rank without a number is kept as 0. */
static inline struct unit_id survey_unit_id(struct unit_id id)
{
    return (struct unit_id){MAX(id.step, 0), MAX(id.rank, 0)};
}

static inline bool unit_id_equal(struct unit_id a, struct unit_id b)
{
    return a.step == b.step && a.rank == b.rank;
}
