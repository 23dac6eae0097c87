#include "engine/compare/joined.h"

#include <math.h>

#define NOT_AVAILABLE \
    { \
        .kind = PY_STR, .count = 3, .text = "N/A" \
    }

const struct value absent_target = {
    .place = &(const struct place){.section = SECTION_INPUT},
    .form = &(const struct form){LEAF_NULL, .dtype = STR_INIT("N/A"), .shape = STR_INIT("N/A"),
                                 .checksum = STR_INIT("N/A")},
    .stats = {NOT_AVAILABLE, NOT_AVAILABLE, NOT_AVAILABLE, NOT_AVAILABLE},
    .data_name = STR_INIT("N/A"),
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
        return pyval_from_str(value->form->dtype);
    case FIELD_SHAPE:
        return pyval_from_str(value->form->shape);
    case FIELD_CHECKSUM:
        return pyval_from_str(value_checksum(value));
    case FIELD_FILE:
        return pyval_from_str(value->data_name.len ? value->data_name : STR("-1"));
    default:
        return as_float(&value->stats[field == FIELD_MEAN ? STAT_MEAN : STAT_NORM]);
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
        if (pyval_loose_number(&parts[i]->value->stats[statistic], &number) &&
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
    form->dtype = join_field(arena, parts, count, FIELD_DTYPE, STR(";"));
    form->shape = join_field(arena, parts, count, FIELD_SHAPE, STR(";"));
    form->parts = values;
    form->part_count = count;
    return form;
}

struct row rows_join(struct arena *arena, const struct row *const *parts, size_t count, struct str name_separator)
{
    struct row row = *parts[0];
    struct value *value = arena_copy(arena, row.value, sizeof *value);

    row.value = value;
    for (size_t i = 0; i < STAT_COUNT; i++)
        value->stats[i] = as_float(&value->stats[i]);
    if (count == 1)
        return row;
    row.name = join_field(arena, parts, count, FIELD_NAME, name_separator);
    value->form = join_forms(arena, parts, count);
    value->md5 = join_field(arena, parts, count, FIELD_CHECKSUM, STR(";"));
    value->data_name = join_field(arena, parts, count, FIELD_FILE, STR(";"));
    value->stats[STAT_MAX] = extreme(parts, count, STAT_MAX);
    value->stats[STAT_MIN] = extreme(parts, count, STAT_MIN);
    value->stats[STAT_MEAN] = pyval_from_str(join_field(arena, parts, count, FIELD_MEAN, STR(";")));
    value->stats[STAT_NORM] = pyval_from_str(join_field(arena, parts, count, FIELD_NORM, STR(";")));
    return row;
}
