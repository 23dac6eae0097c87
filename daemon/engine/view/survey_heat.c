/* The worst call of each layer, over ranks or over steps. */
#include "engine/formats/sqlite/database.h"
#include "engine/view/survey_json.h"

enum { HEAT_LAYERS_MAX = 1000, HEAT_LATE_CAUSES_MAX = 100 };

struct heat_cell {
    struct str op;
    int64_t member; /* The rank or step that the op is from. */
    double error;
    enum survey_role role;
};

struct heat_row {
    struct str layer;
    bool backward;
    struct heat_cell cells[];
};

struct heat {
    struct arena arena, scratch; /* The second is for one member. */
    size_t column_count;
    struct map by_layer;
    struct heat_row *rows[HEAT_LAYERS_MAX + HEAT_LATE_CAUSES_MAX]; /* As many as `by_layer` has keys. */
};

struct member_layer {
    struct str key, name;
    bool backward;
    struct heat_cell cell;
};

/* A layer's first cause stands for it. */
static bool mark_causes(struct heat *heat, const struct survey *survey, struct unit_id id, struct member_layer *layers,
                        size_t count, struct error *err)
{
    static const char sql[] =
        "SELECT layer, name, error FROM causes WHERE step = ? AND rank = ? AND is_marked ORDER BY position";
    struct sql_rows rows = sql_open(survey->db, sql, "ii", id.step, id.rank);

    while (sql_next(&rows)) {
        uint64_t index = (uint64_t)sqlite3_column_int64(rows.row, 0);
        struct heat_cell *cell = index < count ? &layers[index].cell : NULL;

        if (cell && cell->role != ROLE_CAUSE)
            *cell = (struct heat_cell){arena_str(&heat->scratch, column_str(rows.row, 1)), cell->member,
                                       column_measure(rows.row, 2), ROLE_CAUSE};
    }
    return sql_close(&rows, err);
}

static void add_layer(struct heat *heat, const struct member_layer *layer, size_t column)
{
    struct heat_row *row = map_get(&heat->by_layer, layer->key);

    if (!row && heat->by_layer.count < (layer->cell.role == ROLE_CAUSE ? ARRAY_LEN(heat->rows) : HEAT_LAYERS_MAX)) {
        row = heat->rows[heat->by_layer.count] =
            arena_array(&heat->arena, 1, sizeof *row + heat->column_count * sizeof *row->cells);
        row->layer = arena_str(&heat->arena, layer->name);
        row->backward = layer->backward;
        map_put_copy(&heat->by_layer, layer->key, NULL)->pointer = row;
    }
    struct heat_cell *cell = row ? &row->cells[column] : NULL;
    if (cell && (!cell->op.data || outweighs(layer->cell.role, layer->cell.error, cell->role, cell->error))) {
        *cell = layer->cell;
        cell->op = arena_str(&heat->arena, cell->op);
    }
}

static bool add_member(struct heat *heat, const struct survey *survey, struct unit_id id, int64_t member, size_t column,
                       struct error *err)
{
    bool is_sound = survey_is_sound(survey, id);
    struct stored_layer stored;
    struct str blob;
    size_t count = 0;

    arena_reset(&heat->scratch);
    if (!survey_read_blob(survey, id, "layers", &heat->scratch, &blob, err))
        return false;
    struct member_layer *layers = arena_alloc(&heat->scratch, blob.len / sizeof stored * sizeof *layers);
    while (blob_take(&blob, &stored, sizeof stored)) {
        struct member_layer layer = {.backward = stored.backward,
                                     .cell = {.member = member, stored.error, stored_role(stored.role, is_sound)}};

        if (blob_take_text(&blob, &layer.key, stored.key_length) &&
            blob_take_text(&blob, &layer.name, stored.name_length) &&
            blob_take_text(&blob, &layer.cell.op, stored.op_length))
            layers[count++] = layer;
    }
    if (!is_sound && !mark_causes(heat, survey, id, layers, count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        add_layer(heat, &layers[i], column);
    return true;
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

/* Its members are those steps or ranks. Several may share a column. */
json_t *heat_to_json(const struct survey *survey, struct unit_id id, bool by_step, struct step_window window,
                     struct error *err)
{
    struct heat heat = {0};
    int64_t *members = ARENA_ARRAY(&heat.arena, int64_t, survey->units.count);
    json_t *columns = json_array(), *rows = json_array();
    size_t count = 0;
    bool ok = true;

    map_init(&heat.by_layer, &heat.arena, 0);
    for (size_t i = 0; i < survey->units.count; i++) {
        struct unit_id unit = survey->units.items[i];
        int64_t member = by_step ? unit.step : unit.rank;

        if ((by_step ? unit.rank == id.rank : unit.step == id.step) && member >= window.first && member <= window.last)
            members[count++] = member;
    }
    size_t stride = MAX(howmany(count, window.limit), 1);
    heat.column_count = howmany(count, stride);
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
    arena_free(&heat.scratch);

    json_t *answer = json_pack("{so so}", "columns", columns, "rows", rows);
    if (!ok)
        json_decref(answer);
    return ok ? answer : NULL;
}
