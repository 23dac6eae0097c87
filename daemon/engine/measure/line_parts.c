/* One side of a line, which against an inference run may be several values or none. */
#include "engine/measure/line.h"

struct dumped_value line_side(const struct line *line, enum side side)
{
    return side == SIDE_TARGET ? (struct dumped_value){line->target_op, line->target, line->target_rest}
                               : (struct dumped_value){line->golden_op, line->golden, line->golden_rest};
}

static struct scalar as_float(const struct value *value, enum statistic statistic)
{
    struct scalar own = value_statistic(value, statistic);

    return scalar_is_number(&own) ? (struct scalar){SCALAR_FLOAT, .number = own.number} : own;
}

struct scalar line_statistic(const struct line *line, enum side side, enum statistic statistic)
{
    struct dumped_value first = line_side(line, side);
    struct scalar best = {SCALAR_ABSENT, .number = NAN};

    if (first.value && !first.next)
        return (line->is_against_inference ? as_float : value_statistic)(first.value, statistic);
    if (!first.value || statistic > STAT_MIN)
        return (struct scalar){SCALAR_OTHER, NAN, .text = first.value ? STR("one for each part") : STR("N/A")};
    /* A NaN in any part wins, so that joining cannot hide one. */
    for (const struct dumped_value *part = &first; part; part = part->next) {
        struct scalar own = as_float(part->value, statistic);

        if (own.kind == SCALAR_FLOAT && (best.kind == SCALAR_ABSENT || isnan(own.number) ||
                                         (statistic == STAT_MAX ? own.number > best.number : own.number < best.number)))
            best = own;
    }
    return best;
}

void line_add_field(struct buffer *out, const struct line *line, enum side side, enum line_field field)
{
    struct dumped_value first = line_side(line, side);

    buffer_add(out, first.value ? STR("") : STR("N/A"));
    for (const struct dumped_value *part = &first; part && part->value; part = part->next) {
        const struct value *value = part->value;

        buffer_add(out, part == &first ? STR("") : STR(";"));
        if (field == FIELD_DTYPE || field == FIELD_SHAPE)
            buffer_add(out, field == FIELD_DTYPE ? value->form->dtype_label : value->form->shape_label);
        else if (field == FIELD_CHECKSUM)
            buffer_add(out, value_shown_checksum(value));
        else if (field == FIELD_FILE)
            buffer_add(out, value_file(value).len ? value_file(value) : STR("-1"));
        else
            scalar_add_text(out, (struct scalar[]){as_float(value, field == FIELD_MEAN ? STAT_MEAN : STAT_NORM)});
    }
}
