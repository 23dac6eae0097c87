#include "engine/view/survey.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/scan.h"
#include "engine/formats/sqlite/database.h"

const char *const survey_role_names[ROLE_COUNT] = {
    [ROLE_UNPAIRED] = "unpaired", [ROLE_CLEAN] = "clean", [ROLE_INHERITS] = "inherits", [ROLE_CAUSE] = "cause"};

static bool read_units(struct survey *survey, const char *path, struct error *err)
{
    if (database_number(survey->db, "PRAGMA user_version") != SURVEY_VERSION) {
        error_set(err, "%s is from another version of drift", path);
        err->errno_value = ENOENT;
        return false;
    }
    struct sql_rows rows = sql_open(survey->db, "SELECT step, rank FROM units ORDER BY step, rank", "");
    while (sql_next(&rows))
        VECTOR_PUSH(survey->units,
                    (struct unit_id){sqlite3_column_int64(rows.row, 0), sqlite3_column_int64(rows.row, 1)});
    return sql_close(&rows, err);
}

struct survey *survey_open(const char *path, struct error *err)
{
    static const char *const tables[] = {"units", "ops", "layers", NULL};
    struct survey *survey = xcalloc(1, sizeof *survey);

    survey->db = database_open(path, "survey of diagnose", tables, err);
    if (survey->db && read_units(survey, path, err))
        return survey;
    survey_close(survey);
    return NULL;
}

void survey_close(struct survey *survey)
{
    if (!survey)
        return;
    sqlite3_close(survey->db);
    free(survey->units.items);
    free(survey->ops.items);
    arena_free(&survey->arena);
    free(survey);
}

static float read_measure(sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL ? NAN : (float)sqlite3_column_double(row, column);
}

/* Each line of its inputs is "<producer> <name>". */
static struct survey_op read_op(struct arena *arena, sqlite3_stmt *row, size_t position)
{
    struct survey_op op = {arena_str(arena, column_str(row, 0)), read_measure(row, 1), read_measure(row, 2),
                           .role = (unsigned)sqlite3_column_int(row, 3) % ROLE_COUNT};
    struct str text = arena_str(arena, column_str(row, 4));
    size_t lines = 0;

    for (size_t i = 0; i < text.len; i++)
        lines += text.data[i] == '\n';
    op.inputs = arena_alloc(arena, lines * sizeof *op.inputs);
    for (; lines; lines--) {
        struct str line = scan_until(&text, '\n');
        uint64_t producer;

        if (str_to_u64(scan_until(&line, ' '), &producer) && producer < position)
            op.inputs[op.input_count++] = (struct survey_input){line, (uint32_t)producer};
    }
    return op;
}

static const struct unit_id *find_unit(const struct survey *survey, struct unit_id id)
{
    const struct unit_id *units = survey->units.items;
    bool one_step = true, one_rank = true;

    for (size_t i = 1; i < survey->units.count; i++) {
        one_step = one_step && units[i].step == units[0].step;
        one_rank = one_rank && units[i].rank == units[0].rank;
    }
    for (size_t i = 0; i < survey->units.count; i++)
        if ((units[i].step == id.step || (one_step && id.step == 0)) &&
            (units[i].rank == id.rank || (one_rank && id.rank == 0)))
            return &units[i];
    return NULL;
}

bool survey_load_unit(struct survey *survey, struct unit_id id, struct error *err)
{
    static const char sql[] = "SELECT name, error, floor, role, inputs FROM ops " SURVEY_ROWS_OF_UNIT;
    static uint64_t serial;
    const struct unit_id *found = find_unit(survey, id);

    if (!found) {
        error_set(err, "the diagnosis has no step %" PRId64 ", rank %" PRId64, id.step, id.rank);
        err->errno_value = ENOENT;
        return false;
    }
    if (found == survey->loaded)
        return true;
    arena_reset(&survey->arena);
    survey->ops.count = 0;
    survey->serial = ++serial;

    struct sql_rows rows = sql_open(survey->db, sql, "ii", found->step, found->rank);
    while (survey->ops.count <= SURVEY_OPS_MAX && sql_next(&rows))
        VECTOR_PUSH(survey->ops, read_op(&survey->arena, rows.row, survey->ops.count));
    bool ok = sql_close(&rows, err) &&
              (survey->ops.count <= SURVEY_OPS_MAX || error_set(err, "a rank has more than %d ops", SURVEY_OPS_MAX));
    survey->loaded = ok ? found : NULL;
    return ok;
}
