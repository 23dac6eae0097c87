#include <math.h>

#include "engine/diagnose/diagnosis.h"
#include "engine/formats/sqlite/database.h"
#include "engine/view/routes.h"
#include "engine/view/view.h"

enum { CURVE_POINTS_USUAL = 1200, NEIGHBOURS_MAX = 50 };
enum { SNAPSHOT_UNITS_MAX = 16, SNAPSHOT_POINTS = 2000 };
enum { HEAT_COLUMNS_MAX = 32, HEAT_LAYERS_MAX = 1000, HEAT_LATE_CAUSES_MAX = 100 };

json_t *steps_to_json(const struct unit_id *units, size_t count)
{
    json_t *steps = json_array(), *ranks = NULL;

    for (size_t i = 0; i < count; i++) {
        if (i == 0 || units[i].step != units[i - 1].step) {
            ranks = json_array();
            json_array_append_new(steps, json_pack("{sI so}", "step", (json_int_t)units[i].step, "ranks", ranks));
        }
        json_array_append_new(ranks, json_integer(units[i].rank));
    }
    return steps;
}

json_t *survey_overview(struct view *view, struct query *query)
{
    (void)query;
    return json_pack("{so}", "steps", steps_to_json(view->survey->units.items, view->survey->units.count));
}

static struct unit_id asked_unit(const struct survey *survey, struct query *query)
{
    return query_unit(query, survey->units.count ? survey->units.items[0] : (struct unit_id){0});
}

static bool load_asked_unit(struct survey *survey, struct query *query)
{
    struct unit_id id = asked_unit(survey, query);

    return !query->fault && survey_load_unit(survey, id, &query->err);
}

static json_t *op_to_json(const struct survey *survey, size_t position)
{
    const struct survey_op *op = &survey->ops.items[position];

    return json_pack("{sI so so so ss}", "position", (json_int_t)position, "name", json_text(op->name), "error",
                     json_measure(op->error), "floor", json_measure(op->floor), "role", survey_role_names[op->role]);
}

/* Which of two ops stands for both: the first cause, else the larger error. */
static bool outweighs(enum survey_role role, double error, enum survey_role other_role, double other_error)
{
    if (role == ROLE_CAUSE || other_role == ROLE_CAUSE)
        return other_role != ROLE_CAUSE;
    return error > other_error || (isnan(other_error) && !isnan(error));
}

static json_t *curve_to_json(const struct survey *survey, size_t from, size_t to, size_t limit)
{
    const struct survey_op *ops = survey->ops.items;
    size_t end = MIN(to, survey->ops.count), start = MIN(from, end), stride = MAX(howmany(end - start, limit), 1);
    json_t *points = json_array();

    for (size_t first = start; first < end; first += stride) {
        size_t best = first;

        for (size_t i = first; i < MIN(first + stride, end); i++)
            best = outweighs(ops[i].role, ops[i].error, ops[best].role, ops[best].error) ? i : best;
        json_array_append_new(points, op_to_json(survey, best));
    }
    return json_pack("{sI sI so}", "total", (json_int_t)survey->ops.count, "stride", (json_int_t)stride, "points",
                     points);
}

json_t *survey_curve(struct view *view, struct query *query)
{
    size_t from = (size_t)query_number(query, "from", 0, INT32_MAX, 0);
    size_t to = (size_t)query_number(query, "to", 0, INT32_MAX, INT32_MAX);
    size_t limit = (size_t)query_number(query, "limit", 1, PAGE_MAX, CURVE_POINTS_USUAL);

    return load_asked_unit(view->survey, query) ? curve_to_json(view->survey, from, to, limit) : NULL;
}

static bool consumes(const struct survey_op *op, size_t producer)
{
    for (size_t i = 0; i < op->input_count; i++)
        if (op->inputs[i].producer == producer)
            return true;
    return false;
}

/* NULL if the loaded unit has no such op. */
static json_t *op_with_neighbours(const struct survey *survey, const char *name)
{
    const struct survey_op *ops = survey->ops.items;
    size_t at = 0;

    while (at < survey->ops.count && !str_equal(ops[at].name, str_from(name)))
        at++;
    if (at == survey->ops.count)
        return NULL;
    json_t *answer = op_to_json(survey, at), *producers = json_array(), *consumers = json_array();
    for (size_t i = 0; i < MIN(ops[at].input_count, NEIGHBOURS_MAX); i++) {
        json_t *producer = op_to_json(survey, ops[at].inputs[i].producer);

        json_object_set_new(producer, "input", json_text(ops[at].inputs[i].name));
        json_array_append_new(producers, producer);
    }
    for (size_t later = at + 1; later < survey->ops.count && json_array_size(consumers) < NEIGHBOURS_MAX; later++)
        if (consumes(&ops[later], at))
            json_array_append_new(consumers, op_to_json(survey, later));
    json_object_update_new(answer, json_pack("{so so}", "producers", producers, "consumers", consumers));
    return answer;
}

json_t *survey_one_op(struct view *view, struct query *query)
{
    if (!load_asked_unit(view->survey, query))
        return NULL;
    json_t *answer = op_with_neighbours(view->survey, query_text(query, "op"));
    return answer ? answer
                  : query_fail(query, FAULT_ABSENT, "this step and rank has no op %s", query_text(query, "op"));
}

struct heat_cell {
    struct str op;
    int64_t member; /* The rank or step that the op is from. */
    double error;
    enum survey_role role;
};

struct heat_row {
    struct str layer;
    bool backward;
    struct heat_cell cells[HEAT_COLUMNS_MAX];
};

struct heat {
    struct arena arena;
    struct map by_layer;
    struct heat_row *rows[HEAT_LAYERS_MAX + HEAT_LATE_CAUSES_MAX]; /* As many as `by_layer` has keys. */
};

static bool add_member(struct heat *heat, const struct survey *survey, struct unit_id id, int64_t member, size_t column,
                       struct error *err)
{
    static const char sql[] = "SELECT key, op, error, role, name, backward FROM layers " SURVEY_ROWS_OF_UNIT;
    struct sql_rows layers = sql_open(survey->db, sql, "ii", id.step, id.rank);

    while (sql_next(&layers)) {
        struct str key = column_str(layers.row, 0);
        struct heat_row *row = map_get(&heat->by_layer, key);
        double error = sqlite3_column_double(layers.row, 2);
        enum survey_role role = (unsigned)sqlite3_column_int(layers.row, 3) % ROLE_COUNT;

        if (!row && heat->by_layer.count < (role == ROLE_CAUSE ? ARRAY_LEN(heat->rows) : HEAT_LAYERS_MAX)) {
            row = heat->rows[heat->by_layer.count] = ARENA_NEW(&heat->arena, struct heat_row);
            row->layer = arena_str(&heat->arena, column_str(layers.row, 4));
            row->backward = sqlite3_column_int(layers.row, 5) != 0;
            map_put_copy(&heat->by_layer, key, NULL)->pointer = row;
        }
        struct heat_cell *cell = row ? &row->cells[column] : NULL;
        if (cell && (!cell->op.data || outweighs(role, error, cell->role, cell->error)))
            *cell = (struct heat_cell){arena_str(&heat->arena, column_str(layers.row, 1)), member, error, role};
    }
    return sql_close(&layers, err);
}

/* Calls between layers that only one run makes, such as the collectives of its layout, have no error to show. */
static void add_heat_row(json_t *rows, const struct heat_row *row, size_t column_count)
{
    bool is_blank = str_starts_with(row->layer, STR("("));
    json_t *cells = json_array();

    for (const struct heat_cell *cell = row->cells; cell < row->cells + column_count; cell++) {
        is_blank = is_blank && cell->role == ROLE_UNPAIRED;
        json_array_append_new(cells, !cell->op.data
                                         ? json_null()
                                         : json_pack("{so sI so ss}", "op", json_text(cell->op), "at",
                                                     (json_int_t)cell->member, "error", json_measure(cell->error),
                                                     "role", survey_role_names[cell->role]));
    }
    if (!is_blank)
        json_array_append_new(
            rows, json_pack("{so sb sO}", "layer", json_text(row->layer), "backward", row->backward, "cells", cells));
    json_decref(cells);
}

/* The members are the steps of the unit's rank, or the ranks of its step. Several may share a column. */
static json_t *heat_to_json(const struct survey *survey, struct unit_id id, bool by_step, struct error *err)
{
    struct heat heat = {0};
    int64_t *members = ARENA_ARRAY(&heat.arena, int64_t, survey->units.count);
    json_t *columns = json_array(), *rows = json_array();
    size_t count = 0;
    bool ok = true;

    map_init(&heat.by_layer, &heat.arena, 0);
    for (size_t i = 0; i < survey->units.count; i++)
        if (by_step ? survey->units.items[i].rank == id.rank : survey->units.items[i].step == id.step)
            members[count++] = by_step ? survey->units.items[i].step : survey->units.items[i].rank;
    size_t stride = MAX(howmany(count, HEAT_COLUMNS_MAX), 1);
    for (size_t i = 0; ok && i < count; i++) {
        *(by_step ? &id.step : &id.rank) = members[i];
        ok = add_member(&heat, survey, id, members[i], i / stride, err);
    }
    for (size_t first = 0; first < count; first += stride)
        json_array_append_new(columns, json_pack("{sI sI}", "first", (json_int_t)members[first], "last",
                                                 (json_int_t)members[MIN(first + stride, count) - 1]));
    /* Pipeline stages have different layers, and each brings both directions. */
    for (int backward = 0; backward <= 1; backward++)
        for (size_t i = 0; i < heat.by_layer.count; i++)
            if (heat.rows[i]->backward == backward)
                add_heat_row(rows, heat.rows[i], json_array_size(columns));
    arena_free(&heat.arena);

    json_t *answer = json_pack("{so so}", "columns", columns, "rows", rows);
    if (!ok)
        json_decref(answer);
    return ok ? answer : NULL;
}

json_t *survey_heat(struct view *view, struct query *query)
{
    static const char *const axes[] = {"rank", "step", NULL};
    struct unit_id id = asked_unit(view->survey, query);
    bool by_step = query_choice(query, "by", axes);

    return query->fault ? NULL : heat_to_json(view->survey, id, by_step, &query->err);
}

static json_t *unit_to_json(const struct survey *survey, struct unit_id id, const struct diagnosis *diagnosis,
                            struct error *err)
{
    json_t *ops = json_array();

    for (size_t i = 0; i < diagnosis->suspect_count; i++)
        if (unit_id_equal(survey_unit_id(diagnosis->suspects[i].unit), id))
            json_array_append_new(ops, op_with_neighbours(survey, diagnosis->suspects[i].op));
    return json_pack("{sI sI so so so so}", "step", (json_int_t)id.step, "rank", (json_int_t)id.rank, "ops", ops,
                     "curve", curve_to_json(survey, 0, SIZE_MAX, SNAPSHOT_POINTS), "rank_heat",
                     heat_to_json(survey, id, false, err), "step_heat", heat_to_json(survey, id, true, err));
}

json_t *survey_snapshot(const char *path, const struct diagnosis *diagnosis, struct error *err)
{
    struct survey *survey = survey_open(path, err);
    struct unit_id shown[SNAPSHOT_UNITS_MAX];
    size_t suspects = diagnosis->suspect_count, count = 0;
    json_t *units = json_array();
    bool ok = survey != NULL;

    for (size_t i = 0; ok && count < SNAPSHOT_UNITS_MAX && i < suspects + survey->units.count; i++) {
        size_t first = 0;

        shown[count] = i < suspects ? survey_unit_id(diagnosis->suspects[i].unit) : survey->units.items[i - suspects];
        while (!unit_id_equal(shown[first], shown[count]))
            first++;
        if (first == count)
            ok = survey_load_unit(survey, shown[count], err) &&
                 json_array_append_new(units, unit_to_json(survey, shown[count++], diagnosis, err)) == 0;
    }
    json_t *answer =
        ok ? json_pack("{so sO}", "steps", steps_to_json(survey->units.items, survey->units.count), "units", units)
           : NULL;
    json_decref(units);
    survey_close(survey);
    return answer;
}
