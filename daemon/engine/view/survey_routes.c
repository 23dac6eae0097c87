#include <math.h>
#include <stdlib.h>

#include "engine/formats/sqlite/database.h"
#include "engine/view/routes.h"

enum { CURVE_POINTS_USUAL = 1200, NEIGHBOURS_MAX = 50 };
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
    const struct survey *survey = shelf_survey(view, query, "file");

    return survey ? json_pack("{so}", "steps", steps_to_json(survey->units.items, survey->units.count)) : NULL;
}

static bool read_unit_id(const struct survey *survey, struct query *query, struct unit_id *id)
{
    *id = survey->units.count ? survey->units.items[0] : (struct unit_id){0};
    return query_number(query, "step", 0, INT64_MAX, &id->step) && query_number(query, "rank", 0, INT64_MAX, &id->rank);
}

static const struct survey_unit *unit_of(struct view *view, struct query *query)
{
    struct survey *survey = shelf_survey(view, query, "file");
    struct unit_id id;

    if (!survey || !read_unit_id(survey, query, &id))
        return NULL;
    return survey_load_unit(survey, id, &query->err);
}

static json_t *op_to_json(const struct survey_unit *unit, size_t position)
{
    const struct survey_op *op = &unit->ops[position];

    return json_pack("{sI so so so ss}", "position", (json_int_t)position, "name", json_text(op->name), "error",
                     json_measure(op->error), "floor", json_measure(op->floor), "role", survey_role_name(op->role));
}

/* Which of two ops stands for both: the first cause, else the larger error. */
static bool outweighs(enum survey_role role, double error, enum survey_role other_role, double other_error)
{
    if (role == ROLE_CAUSE || other_role == ROLE_CAUSE)
        return other_role != ROLE_CAUSE;
    return error > other_error || (isnan(other_error) && !isnan(error));
}

json_t *survey_curve(struct view *view, struct query *query)
{
    const struct survey_unit *unit = unit_of(view, query);
    int64_t from = 0, to = INT32_MAX, limit = CURVE_POINTS_USUAL;

    if (!unit || !query_number(query, "from", 0, INT32_MAX, &from) || !query_number(query, "to", 0, INT32_MAX, &to) ||
        !query_number(query, "limit", 1, PAGE_MAX, &limit))
        return NULL;
    size_t end = MIN((size_t)to, unit->op_count), start = MIN((size_t)from, end);
    size_t stride = MAX((end - start + (size_t)limit - 1) / (size_t)limit, 1);
    json_t *points = json_array();
    for (size_t first = start; first < end; first += stride) {
        const struct survey_op *best = &unit->ops[first];

        for (const struct survey_op *op = best; op < unit->ops + MIN(first + stride, end); op++)
            best = outweighs(op->role, op->error, best->role, best->error) ? op : best;
        json_array_append_new(points, op_to_json(unit, (size_t)(best - unit->ops)));
    }
    return json_pack("{sI sI so}", "total", (json_int_t)unit->op_count, "stride", (json_int_t)stride, "points", points);
}

static json_t *consumers_of(const struct survey_unit *unit, size_t position)
{
    json_t *consumers = json_array();

    for (size_t later = position + 1; later < unit->op_count && json_array_size(consumers) < NEIGHBOURS_MAX; later++) {
        bool consumes = false;

        for (size_t i = 0; i < unit->ops[later].input_count; i++)
            consumes = consumes || unit->ops[later].inputs[i].producer == position;
        if (consumes)
            json_array_append_new(consumers, op_to_json(unit, later));
    }
    return consumers;
}

json_t *survey_one_op(struct view *view, struct query *query)
{
    const struct survey_unit *unit = unit_of(view, query);
    struct str name = str_from(query_text(query, "op"));
    size_t position = 0;

    if (!unit)
        return NULL;
    while (position < unit->op_count && !str_equal(unit->ops[position].name, name))
        position++;
    if (position == unit->op_count) {
        query_fail(query, FAULT_ABSENT, "this step and rank has no op %s", name.data);
        return NULL;
    }
    const struct survey_op *op = &unit->ops[position];
    json_t *answer = op_to_json(unit, position), *producers = json_array();
    for (size_t i = 0; i < MIN(op->input_count, NEIGHBOURS_MAX); i++) {
        json_t *producer = op_to_json(unit, op->inputs[i].producer);

        json_object_set_new(producer, "input", json_text(op->inputs[i].name));
        json_array_append_new(producers, producer);
    }
    json_object_set_new(answer, "producers", producers);
    json_object_set_new(answer, "consumers", consumers_of(unit, position));
    return answer;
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
    VECTOR(struct heat_row *) rows;
    VECTOR(int64_t) members;
    size_t stride; /* The members that share a column. */
};

static bool add_member(struct heat *heat, const struct survey *survey, struct unit_id id, size_t index,
                       struct error *err)
{
    static const char sql[] = "SELECT key, op, error, role, name, backward FROM layers " SURVEY_ROWS_OF_UNIT;
    struct sql_rows layers = sql_open(survey->db, sql, "ii", id.step, id.rank);
    sqlite3_stmt *rows = layers.row;

    while (sql_next(&layers)) {
        struct heat_cell seen = {.member = heat->members.items[index],
                                 .error = sqlite3_column_double(rows, 2),
                                 .role = (unsigned)sqlite3_column_int(rows, 3) % ROLE_COUNT};
        size_t room = HEAT_LAYERS_MAX + (seen.role == ROLE_CAUSE ? HEAT_LATE_CAUSES_MAX : 0);

        if (heat->rows.count >= room && !map_find(&heat->by_layer, column_str(rows, 0)))
            continue;
        struct map_entry *entry = map_put_copy(&heat->by_layer, column_str(rows, 0), NULL);
        if (!entry->pointer) {
            struct heat_row *row = entry->pointer = ARENA_NEW(&heat->arena, struct heat_row);

            row->layer = arena_str(&heat->arena, column_str(rows, 4));
            row->backward = sqlite3_column_int(rows, 5) != 0;
            VECTOR_PUSH(heat->rows, row);
        }
        struct heat_cell *cell = &((struct heat_row *)entry->pointer)->cells[index / heat->stride];
        if (!cell->op.data || outweighs(seen.role, seen.error, cell->role, cell->error)) {
            seen.op = arena_str(&heat->arena, column_str(rows, 1));
            *cell = seen;
        }
    }
    return sql_close(&layers, err);
}

static bool fill_heat(struct heat *heat, const struct survey *survey, struct unit_id id, bool by_step,
                      struct error *err)
{
    bool ok = true;

    for (size_t i = 0; i < survey->units.count; i++) {
        struct unit_id unit = survey->units.items[i];

        if (by_step ? unit.rank == id.rank : unit.step == id.step)
            VECTOR_PUSH(heat->members, by_step ? unit.step : unit.rank);
    }
    heat->stride = MAX((heat->members.count + HEAT_COLUMNS_MAX - 1) / HEAT_COLUMNS_MAX, 1);
    for (size_t i = 0; ok && i < heat->members.count; i++) {
        *(by_step ? &id.step : &id.rank) = heat->members.items[i];
        ok = add_member(heat, survey, id, i, err);
    }
    return ok;
}

static json_t *heat_cell_to_json(const struct heat_cell *cell)
{
    if (!cell->op.data)
        return json_null();
    return json_pack("{so sI so ss}", "op", json_text(cell->op), "at", (json_int_t)cell->member, "error",
                     json_measure(cell->error), "role", survey_role_name(cell->role));
}

static json_t *heat_row_to_json(const struct heat_row *row, size_t column_count)
{
    json_t *cells = json_array();

    for (size_t column = 0; column < column_count; column++)
        json_array_append_new(cells, heat_cell_to_json(&row->cells[column]));
    return json_pack("{so sb so}", "layer", json_text(row->layer), "backward", row->backward, "cells", cells);
}

/* Calls between layers that only one run makes, such as the collectives of its layout, have no error to show. */
static bool is_blank(const struct heat_row *row)
{
    for (const struct heat_cell *cell = row->cells; cell < row->cells + HEAT_COLUMNS_MAX; cell++) {
        if (cell->op.data && cell->role != ROLE_UNPAIRED)
            return false;
    }
    return str_starts_with(row->layer, STR("("));
}

static json_t *heat_to_json(const struct heat *heat)
{
    json_t *columns = json_array(), *rows = json_array();

    for (size_t first = 0; first < heat->members.count; first += heat->stride) {
        size_t last = MIN(first + heat->stride, heat->members.count) - 1;

        json_array_append_new(columns, json_pack("{sI sI}", "first", (json_int_t)heat->members.items[first], "last",
                                                 (json_int_t)heat->members.items[last]));
    }
    /* Pipeline stages have different layers, and each brings both directions. */
    for (int backward = 0; backward <= 1; backward++) {
        for (size_t i = 0; i < heat->rows.count; i++) {
            if (heat->rows.items[i]->backward == backward && !is_blank(heat->rows.items[i]))
                json_array_append_new(rows, heat_row_to_json(heat->rows.items[i], json_array_size(columns)));
        }
    }
    return json_pack("{so so}", "columns", columns, "rows", rows);
}

json_t *survey_heat(struct view *view, struct query *query)
{
    static const char *const axes[] = {"rank", "step", NULL};
    const struct survey *survey = shelf_survey(view, query, "file");
    struct heat heat = {0};
    struct unit_id id;
    unsigned by_step;

    if (!survey || !read_unit_id(survey, query, &id) || !query_choice(query, "by", axes, &by_step))
        return NULL;
    map_init(&heat.by_layer, &heat.arena, 0);
    json_t *answer = fill_heat(&heat, survey, id, by_step, &query->err) ? heat_to_json(&heat) : NULL;
    free(heat.rows.items);
    free(heat.members.items);
    arena_free(&heat.arena);
    return answer;
}
