#include "engine/compare/joined.h"

#include "engine/formats/msprobe/leaf.h"

#include <math.h>

static const struct leaf absent_leaf = {.stand_in = {PY_STR, 3, .text = "N/A"}, .checksum = STR_INIT("N/A")};

const struct value absent_target = {
    .place = &(const struct place){.section = SECTION_INPUT},
    .form = &(const struct form){VALUE_NULL, DTYPE_UNKNOWN, .dtype_label = STR_INIT("N/A"),
                                 .shape_label = STR_INIT("N/A"), .leaf = &absent_leaf},
    .details = &(const struct value_details){.file = STR_INIT("N/A")},
    .stats = {NAN, NAN, NAN, NAN},
    .stat_kinds = {SCALAR_OTHER, SCALAR_OTHER, SCALAR_OTHER, SCALAR_OTHER},
};

enum field { FIELD_NAME, FIELD_DTYPE, FIELD_SHAPE, FIELD_CHECKSUM, FIELD_FILE, FIELD_MEAN, FIELD_NORM };

static struct pyval as_float(const struct pyval *statistic)
{
    double number;

    return pyval_loose_number(statistic, &number) ? pyval_from_double(number) : *statistic;
}

static struct pyval field_of(const struct row *row, enum field field)
{
    const struct value *value = row->value;

    switch (field) {
    case FIELD_NAME:
        return pyval_from_str(row->name);
    case FIELD_DTYPE:
        return pyval_from_str(value->form->dtype_label);
    case FIELD_SHAPE:
        return pyval_from_str(value->form->shape_label);
    case FIELD_CHECKSUM:
        return pyval_from_str(leaf_checksum(value));
    case FIELD_FILE:
        return pyval_from_str(value_file(value).len ? value_file(value) : STR("-1"));
    default:
        return as_float(LEAF_STATISTIC(value, field == FIELD_MEAN ? STAT_MEAN : STAT_NORM));
    }
}

static struct str join_field(struct arena *arena, const struct row *const *parts, size_t count, enum field field,
                             struct str separator)
{
    struct buffer text = {0};

    for (size_t i = 0; i < count; i++) {
        struct pyval piece = field_of(parts[i], field);
        buffer_add(&text, i ? separator : STR(""));
        pyval_add_text(&text, &piece);
    }
    return buffer_move_to(&text, arena);
}

/* A NaN in any part wins, so that joining cannot hide one. */
static struct pyval extreme(const struct row *const *parts, size_t count, enum statistic statistic)
{
    struct pyval best = {.kind = PY_NONE};

    for (size_t i = 0; i < count; i++) {
        double number;
        if (pyval_loose_number(LEAF_STATISTIC(parts[i]->value, statistic), &number) &&
            (best.kind == PY_NONE || isnan(number) ||
             (statistic == STAT_MAX ? number > best.number : number < best.number)))
            best = pyval_from_double(number);
    }
    return best;
}

static const struct form *join_forms(struct arena *arena, const struct row *const *parts, size_t count)
{
    struct form *form = arena_copy(arena, parts[0]->value->form, sizeof *form);
    const struct value **values = ARENA_ARRAY(arena, const struct value *, count);

    for (size_t i = 0; i < count; i++)
        values[i] = parts[i]->value;
    form->dtype_label = join_field(arena, parts, count, FIELD_DTYPE, STR(";"));
    form->shape_label = join_field(arena, parts, count, FIELD_SHAPE, STR(";"));
    form->parts = values;
    form->part_count = count;
    return form;
}

struct row rows_join(struct arena *arena, const struct row *const *parts, size_t count, struct str name_separator)
{
    struct row row = *parts[0];
    struct value *value = arena_copy(arena, row.value, sizeof *value);

    struct pyval stats[STAT_COUNT];

    row.value = value;
    for (size_t i = 0; i < STAT_COUNT; i++)
        stats[i] = as_float(LEAF_STATISTIC(value, i));
    if (count > 1) {
        struct value_details *details = value_own_details(arena, value);

        row.name = join_field(arena, parts, count, FIELD_NAME, name_separator);
        value->form = join_forms(arena, parts, count);
        details->checksum = join_field(arena, parts, count, FIELD_CHECKSUM, STR(";"));
        details->file = join_field(arena, parts, count, FIELD_FILE, STR(";"));
        stats[STAT_MAX] = extreme(parts, count, STAT_MAX);
        stats[STAT_MIN] = extreme(parts, count, STAT_MIN);
        stats[STAT_MEAN] = pyval_from_str(join_field(arena, parts, count, FIELD_MEAN, STR(";")));
        stats[STAT_NORM] = pyval_from_str(join_field(arena, parts, count, FIELD_NORM, STR(";")));
    }
    leaf_spell_statistics(arena, value, stats);
    return row;
}
