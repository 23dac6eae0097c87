#include "engine/view/survey.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "engine/formats/sqlite/database.h"
#include "engine/model/call.h"

const char *const survey_role_names[ROLE_COUNT] = {
    [ROLE_UNPAIRED] = "unpaired", [ROLE_CLEAN] = "clean", [ROLE_INHERITS] = "inherits", [ROLE_CAUSE] = "cause"};

static bool read_units(struct survey *survey, const char *path, struct error *err)
{
    if (database_number(survey->db, "PRAGMA user_version") != SURVEY_VERSION) {
        error_set(err, "%s is unfinished, or from another version of drift", path);
        err->errno_value = ENOENT;
        return false;
    }
    struct sql_rows rows =
        sql_open(survey->db, "SELECT step, rank, ifnull(head, -1) FROM units ORDER BY step, rank", "");
    while (sql_next(&rows)) {
        VECTOR_PUSH(survey->units,
                    (struct unit_id){sqlite3_column_int64(rows.row, 0), sqlite3_column_int64(rows.row, 1)});
        VECTOR_PUSH(survey->heads, sqlite3_column_int64(rows.row, 2));
    }
    return sql_close(&rows, err);
}

struct survey *survey_open(const char *path, struct error *err)
{
    static const char *const tables[] = {"units", NULL};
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
    free(survey->heads.items);
    for (size_t i = 0; i < SURVEY_UNITS_LOADED; i++)
        arena_free(&survey->loaded[i].arena);
    arena_free(&survey->meetings_arena);
    free(survey);
}

float column_measure(sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL ? NAN : (float)sqlite3_column_double(row, column);
}

bool blob_take_text(struct str *blob, struct str *text, size_t length)
{
    if (length > blob->len)
        return false;
    *text = (struct str){blob->data, length};
    *blob = str_skip(*blob, length);
    return true;
}

bool blob_take(struct str *blob, void *out, size_t size)
{
    struct str bytes;

    return blob_take_text(blob, &bytes, size) && memcpy(out, bytes.data, size);
}

bool survey_read_blob(const struct survey *survey, struct unit_id id, const char *column, struct arena *arena,
                      struct str *blob, struct error *err)
{
    const char *sql =
        arena_printf(arena, "SELECT blobs.id FROM units JOIN blobs ON blobs.id = %s WHERE step = ? AND rank = ?",
                     column)
            .data;
    struct sql_rows rows = sql_open(survey->db, sql, "ii", id.step, id.rank);
    sqlite3_blob *handle = NULL;
    bool ok = true;

    *blob = (struct str){0};
    /* Straight into the arena: as a cell it would be copied twice. */
    if (sql_next(&rows)) {
        ok = sqlite3_blob_open(survey->db, "main", "blobs", "bytes", sqlite3_column_int64(rows.row, 0), 0, &handle) ==
             SQLITE_OK;
        int size = ok ? sqlite3_blob_bytes(handle) : 0;
        char *bytes = arena_alloc(arena, (size_t)size + 1);

        ok = ok && sqlite3_blob_read(handle, bytes, size, 0) == SQLITE_OK;
        *blob = (struct str){bytes, (size_t)size};
        sqlite3_blob_close(handle);
    }
    return sql_close(&rows, err) && (ok || error_set(err, "%s is damaged", sqlite3_db_filename(survey->db, "main")));
}

bool survey_is_sound(const struct survey *survey, struct unit_id id)
{
    struct sql_rows rows =
        sql_open(survey->db, "SELECT is_sound FROM units WHERE step = ? AND rank = ?", "ii", id.step, id.rank);
    bool is_sound = sql_next(&rows) && sqlite3_column_int(rows.row, 0);

    sql_close(&rows, &(struct error){0});
    return is_sound;
}

static uint32_t if_earlier(uint32_t position, size_t than)
{
    return position < than ? position : NO_INDEX;
}

static bool read_op(struct survey_unit *unit, struct str *outline, struct survey_op *op)
{
    struct stored_call call;

    if (!blob_take(outline, &call, sizeof call) || !blob_take_text(outline, &op->name, call.name_length) ||
        !blob_take_text(outline, &op->other_name, call.whole_length) ||
        call.input_count > outline->len / sizeof(struct stored_input))
        return false;
    op->maker = if_earlier(call.maker, unit->count);
    op->forward = if_earlier(call.forward, unit->count);
    op->inputs = arena_alloc(&unit->arena, call.input_count * sizeof *op->inputs);
    for (uint32_t i = 0; i < call.input_count; i++) {
        struct stored_input input;
        struct str name;

        if (!blob_take(outline, &input, sizeof input) || !blob_take_text(outline, &name, input.name_length))
            return false;
        if (input.producer < unit->count)
            op->inputs[op->input_count++] = (struct survey_input){name, input.producer};
    }
    return true;
}

static bool mark_causes(const struct survey *survey, struct survey_unit *unit, struct error *err)
{
    static const char sql[] = "SELECT position, error, floor FROM causes WHERE step = ? AND rank = ? AND is_marked";
    struct sql_rows rows = sql_open(survey->db, sql, "ii", unit->id.step, unit->id.rank);

    while (sql_next(&rows)) {
        uint64_t position = (uint64_t)sqlite3_column_int64(rows.row, 0);

        if (position >= unit->count)
            continue;
        unit->ops[position].role = ROLE_CAUSE;
        unit->ops[position].error = column_measure(rows.row, 1);
        unit->ops[position].floor = column_measure(rows.row, 2);
    }
    return sql_close(&rows, err);
}

static bool read_rank(const struct survey *survey, struct survey_unit *unit, struct error *err)
{
    bool is_sound = survey_is_sound(survey, unit->id);
    struct str outline, measures;
    struct stored_measure measure;

    if (!survey_read_blob(survey, unit->id, "outline", &unit->arena, &outline, err) ||
        !survey_read_blob(survey, unit->id, "measures", &unit->arena, &measures, err))
        return false;
    if (!outline.data || !measures.data) {
        error_set(err,
                  "to stay small, the job did not keep the calls of step %" PRId64 ", rank %" PRId64
                  "; diagnose that step's folders to see them",
                  unit->id.step, unit->id.rank);
        err->errno_value = ENOENT;
        return false;
    }
    unit->ops = arena_alloc(&unit->arena, measures.len / sizeof measure * sizeof *unit->ops);
    for (; blob_take(&measures, &measure, sizeof measure); unit->count++) {
        struct survey_op *op = &unit->ops[unit->count];

        *op = (struct survey_op){.rank = unit->id.rank,
                                 .error = measure.error,
                                 .floor = measure.floor,
                                 .role = stored_role(measure.role, is_sound),
                                 .marks = (uint8_t)measure.marks};
        if (!read_op(unit, &outline, op))
            return error_set(err, "%s is damaged", sqlite3_db_filename(survey->db, "main"));
    }
    return mark_causes(survey, unit, err);
}

typedef VECTOR(struct survey_op) op_list;

/* `by_name` has 1 + the place in `merged` of each name. */
static void merge_rank(struct survey_unit *rank, op_list *merged, struct map *by_name)
{
    uint32_t *places = ARENA_ARRAY(&rank->arena, uint32_t, rank->count);
    struct arena *arena = by_name->arena;

    for (size_t i = 0; i < rank->count; i++) {
        const struct survey_op *own = &rank->ops[i];
        struct map_entry *entry = own->other_name.len ? map_put_copy(by_name, own->other_name, NULL) : NULL;

        if (entry && !entry->number) {
            VECTOR_PUSH(*merged, (struct survey_op){0});
            entry->number = merged->count;
        }
        places[i] = entry ? (uint32_t)entry->number - 1 : NO_INDEX;
        struct survey_op *op = entry ? &merged->items[places[i]] : NULL;
        if (!op || (op->name.data && op->role >= own->role))
            continue;
        *op = (struct survey_op){entry->key,        arena_str(arena, own->name),
                                 own->rank,         ARENA_ARRAY(arena, struct survey_input, own->input_count),
                                 .maker = NO_INDEX, .forward = NO_INDEX,
                                 own->error,        own->floor,
                                 own->role,         own->marks};
        for (const struct survey_input *input = own->inputs; input < own->inputs + own->input_count; input++)
            if (places[input->producer] != NO_INDEX)
                op->inputs[op->input_count++] =
                    (struct survey_input){arena_str(arena, input->name), places[input->producer]};
    }
}

static bool read_merged(const struct survey *survey, struct survey_unit *unit, struct error *err)
{
    op_list merged = {0};
    struct map by_name;
    bool ok = true;

    map_init(&by_name, &unit->arena, 0);
    for (size_t i = 0; ok && i < survey->units.count; i++) {
        struct survey_unit rank = {.id = survey->units.items[i]};

        if (rank.id.step != unit->id.step || survey->heads.items[i] != unit->id.rank)
            continue;
        if ((ok = read_rank(survey, &rank, err)))
            merge_rank(&rank, &merged, &by_name);
        arena_free(&rank.arena);
    }
    unit->ops = arena_copy(&unit->arena, merged.items, merged.count * sizeof *merged.items);
    unit->count = merged.count;
    free(merged.items);
    return ok;
}

const struct unit_id *survey_find(const struct survey *survey, struct unit_id id)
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

/* The place that has the unit, or else the one that has gone longest without use. */
static struct survey_unit *place_for(struct survey *survey, struct unit_id id, bool is_merged, bool *has_it)
{
    struct survey_unit *oldest = survey->loaded;

    for (struct survey_unit *unit = survey->loaded; unit < survey->loaded + SURVEY_UNITS_LOADED; unit++) {
        if ((*has_it = unit->serial && unit_id_equal(unit->id, id) && unit->is_merged == is_merged)) {
            unit->used = ++survey->uses;
            return unit;
        }
        oldest = unit->used < oldest->used ? unit : oldest;
    }
    return oldest;
}

static struct survey_unit *load(struct survey *survey, struct unit_id id, bool is_merged, struct error *err)
{
    static uint64_t serial;
    bool has_it;

    place_for(survey, id, is_merged, &has_it);
    const struct unit_id *found = has_it ? &id : survey_find(survey, id);

    if (!found) {
        error_set(err, "the diagnosis has no step %" PRId64 ", rank %" PRId64, id.step, id.rank);
        err->errno_value = ENOENT;
        return NULL;
    }
    struct survey_unit *unit = place_for(survey, *found, is_merged, &has_it);
    if (has_it)
        return unit;
    arena_reset(&unit->arena);
    *unit = (struct survey_unit){*found, is_merged, .used = ++survey->uses, .arena = unit->arena};
    if (!(is_merged ? read_merged : read_rank)(survey, unit, err))
        return NULL;
    unit->serial = ++serial;
    return unit;
}

struct survey_unit *survey_load(struct survey *survey, struct unit_id id, struct error *err)
{
    return load(survey, id, false, err);
}

struct survey_unit *survey_load_merged(struct survey *survey, struct unit_id head, struct error *err)
{
    return load(survey, head, true, err);
}

uint32_t survey_position(const struct survey_unit *unit, struct str name)
{
    for (uint32_t i = 0; i < unit->count; i++)
        if (str_equal(unit->ops[i].name, name))
            return i;
    return NO_INDEX;
}
