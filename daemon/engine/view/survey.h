/* survey.h - what diagnose saw at every op, for the dashboard: the error, the noise floor, the op's part in the
 * verdict, and which ops made its inputs. survey_writer.h makes the file. */
#pragma once

#include <sqlite3.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/map.h"
#include "engine/model/run.h"
#include "engine/view/survey_format.h"

enum { SURVEY_UNITS_LOADED = 4 };

extern const char *const survey_role_names[ROLE_COUNT];

struct survey_input {
    struct str name;   /* Such as "input.0". */
    uint32_t producer; /* An earlier op of the same unit. */
};

struct survey_op {
    struct str name;
    struct str other_name; /* In a rank, its name in a merged graph, or nothing; in a merged unit, that on `rank`. */
    int64_t rank;
    struct survey_input *inputs;
    uint32_t input_count;
    uint32_t maker, forward; /* As in struct stored_call. Each is an earlier op. */
    float error, floor;      /* NaN where nothing could be measured. */
    uint8_t role, marks;
};

struct survey_unit {
    struct unit_id id;
    bool is_merged;  /* It holds the calls of all the ranks that this one is the head of, as one. */
    uint64_t serial; /* Differs for each load in the process, and is 0 in a free place. */
    uint64_t used;
    struct survey_op *ops; /* In order of execution; in a merged unit, rank by rank. */
    size_t count;
    struct trail_origin *origins; /* For trail.c. NULL until it needs them. */
    struct arena arena;
};

struct survey {
    sqlite3 *db;
    VECTOR(struct unit_id) units; /* By step, then rank. */
    VECTOR(int64_t) heads;        /* Beside them. UNIT_UNKNOWN for a rank that is not merged. */
    struct survey_unit loaded[SURVEY_UNITS_LOADED];
    uint64_t uses;
    struct step_meetings *meetings; /* For trail.c: those of one step, in `meetings_arena`. */
    struct arena meetings_arena;
};

struct survey *survey_open(const char *path, struct error *err);
void survey_close(struct survey *survey);

/* A graph of one step or rank calls it 0 whatever its folder's name, so a survey's only step, or rank, answers to 0
 * too. NULL if there is no such unit. */
const struct unit_id *survey_find(const struct survey *survey, struct unit_id id);

/* It lasts until SURVEY_UNITS_LOADED - 1 others have been loaded. A unit that is absent, or whose calls were left out,
 * fails with errno_value ENOENT. */
struct survey_unit *survey_load(struct survey *survey, struct unit_id id, struct error *err);
/* The same for the ranks that `head` is the head of. A call that several of them make is the one with most to answer
 * for. */
struct survey_unit *survey_load_merged(struct survey *survey, struct unit_id head, struct error *err);
/* NO_INDEX if the unit has no op of that name. */
uint32_t survey_position(const struct survey_unit *unit, struct str name);

/* A copy of the blob that a column of `units` names. Its data is NULL if there is none. */
bool survey_read_blob(const struct survey *survey, struct unit_id id, const char *column, struct arena *arena,
                      struct str *blob, struct error *err);
/* These take from the start of a blob, and fail if it is too short. */
bool blob_take(struct str *blob, void *out, size_t size);
bool blob_take_text(struct str *blob, struct str *text, size_t length);

bool survey_is_sound(const struct survey *survey, struct unit_id id);
/* Only the pass over all ranks names causes, and without one before it, no call inherits an error. */
static inline enum survey_role stored_role(unsigned role, bool is_sound)
{
    return MIN(role, is_sound ? ROLE_CLEAN : ROLE_INHERITS);
}

/* NaN for NULL. */
float column_measure(sqlite3_stmt *row, int column);

/* A step or a rank without a number is kept as 0. */
static inline struct unit_id survey_unit_id(struct unit_id id)
{
    return (struct unit_id){MAX(id.step, 0), MAX(id.rank, 0)};
}

static inline bool unit_id_equal(struct unit_id a, struct unit_id b)
{
    return a.step == b.step && a.rank == b.rank;
}
