/* A line's two sides and its cells. Its verdict is in rules.c. */
#include "engine/measure/line.h"

#include <inttypes.h>
#include <strings.h>

struct dumped_value line_side(const struct line *line, enum side side)
{
    return side == SIDE_TARGET ? (struct dumped_value){line->target_call, line->target, line->target_rest}
                               : (struct dumped_value){line->golden_call, line->golden, line->golden_rest};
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

void cell_add_text(struct buffer *out, const struct cell *cell)
{
    static const struct str words[] = {
        [CELL_NOT_AVAILABLE] = STR_INIT("N/A"),
        [CELL_PERCENT] = STR_INIT("%"),
        [CELL_NAN] = STR_INIT("Nan"),
        [CELL_DIFFERENT] = STR_INIT("Diff"),
        [CELL_UNSUPPORTED] = STR_INIT("unsupported"),
        [CELL_SHAPE_UNMATCHED] = STR_INIT("shape unmatched"),
        [CELL_BLANK] = STR_INIT(" "),
    };

    if (cell->kind == CELL_INTEGER && cell->integer < INT64_MIN)
        buffer_printf(out, "-%" PRIu64, (uint64_t)-cell->integer);
    else if (cell->kind == CELL_INTEGER && cell->integer > INT64_MAX)
        buffer_printf(out, "%" PRIu64, (uint64_t)cell->integer);
    else if (cell->kind == CELL_INTEGER)
        buffer_add_int(out, (int64_t)cell->integer);
    else if (cell->kind == CELL_FLOAT || cell->kind == CELL_PERCENT)
        buffer_add_double(out, cell->number);
    buffer_add(out, words[cell->kind]);
}

size_t metric_count(enum dump_mode mode)
{
    return mode == MODE_STATISTICS ? STATISTICS_METRIC_COUNT : mode == MODE_TENSOR ? TENSOR_METRIC_COUNT : 0;
}

struct str metric_name(enum dump_mode mode, size_t metric)
{
    static const struct str statistics[STATISTICS_METRIC_COUNT] = {
        STR_INIT("Max diff"),        STR_INIT("Min diff"),        STR_INIT("Mean diff"),
        STR_INIT("L2norm diff"),     STR_INIT("MaxRelativeErr"),  STR_INIT("MinRelativeErr"),
        STR_INIT("MeanRelativeErr"), STR_INIT("NormRelativeErr"),
    };
    static const struct str tensor[TENSOR_METRIC_COUNT] = {
        STR_INIT("Cosine"),
        STR_INIT("EucDist"),
        STR_INIT("MaxAbsErr"),
        STR_INIT("MaxRelativeErr"),
        STR_INIT("One Thousandth Err Ratio"),
        STR_INIT("Five Thousandths Err Ratio"),
    };

    return mode == MODE_TENSOR ? tensor[metric] : statistics[metric];
}

struct statistic_cells {
    struct cell absolute, relative;
};

static struct statistic_cells both(enum cell_kind kind)
{
    return (struct statistic_cells){{kind, .integer = 0}, {kind, .integer = 0}};
}

static struct cell float_cell(double number)
{
    return (struct cell){.kind = CELL_FLOAT, .number = number};
}

static struct cell percent_cell(double difference, double golden)
{
    return (struct cell){.kind = CELL_PERCENT, .number = fabs(difference / golden * 100)};
}

static bool names_a_device(struct str text)
{
    static const struct str devices[] = {STR_INIT("npu"), STR_INIT("cpu"), STR_INIT("cuda")};

    for (; text.len; text = str_skip(text, 1))
        for (size_t i = 0; i < ARRAY_LEN(devices); i++)
            if (text.len >= devices[i].len && strncasecmp(text.data, devices[i].data, devices[i].len) == 0)
                return true;
    return false;
}

static struct statistic_cells table_difference(const struct line *line, enum statistic statistic)
{
    if (!line->golden)
        return both(CELL_NOT_AVAILABLE);
    struct scalar target = line_statistic(line, SIDE_TARGET, statistic),
                  golden = line_statistic(line, SIDE_GOLDEN, statistic);
    double t = target.number, g = golden.number;
    bool are_numbers = scalar_is_number(&target) && scalar_is_number(&golden);

    if (are_numbers ? t == g || (isnan(t) && isnan(g)) : scalars_look_alike(&target, &golden))
        return both(CELL_INTEGER);
    if (!are_numbers) {
        bool is_moot = str_equal(target.text, STR("N/A")) || str_equal(golden.text, STR("N/A")) ||
                       (names_a_device(target.text) && names_a_device(golden.text));

        return both(is_moot ? CELL_NOT_AVAILABLE : CELL_DIFFERENT);
    }
    if (isnan(t) || isnan(g))
        return both(CELL_NAN);
    if (isinf(t) || isinf(g))
        return (struct statistic_cells){float_cell(t - g), float_cell(t - g)};
    return (struct statistic_cells){float_cell(t - g), g == 0 ? float_cell(INFINITY) : percent_cell(t - g, g)};
}

static struct statistic_cells graph_difference(const struct line *line, enum statistic statistic)
{
    if (!line->golden)
        return both(CELL_BLANK);
    struct scalar target = value_statistic(line->target, statistic), golden = value_statistic(line->golden, statistic);
    double difference = target.number - golden.number;
    struct cell absolute = float_cell(difference);

    if (!scalar_is_number(&target) || !scalar_is_number(&golden) || target.kind == SCALAR_TEXT ||
        golden.kind == SCALAR_TEXT)
        return both(CELL_NOT_AVAILABLE);
    if (isnan(difference))
        return both(CELL_NAN);
    if ((target.fits_int64 && golden.fits_int64) || (target.kind == SCALAR_INTEGER && scalar_equal(&target, &golden))) {
        absolute = (struct cell){.kind = CELL_INTEGER, .integer = target.integer};
        absolute.integer -= golden.integer;
        difference = (double)absolute.integer;
    }
    return (struct statistic_cells){absolute, golden.number == 0 ? (struct cell){.kind = CELL_NOT_AVAILABLE}
                                                                 : percent_cell(difference, golden.number)};
}

/* Nearly every statistic is a pair of identical values or of finite floats. Their cells are
 * stored in place, which is several times faster than passing them through the general functions. */
static inline bool measure_ordinary(enum dialect dialect, struct line *line, size_t statistic)
{
    enum scalar_kind kind = line->target->stat_kinds[statistic];
    double target = line->target->stats[statistic], golden = line->golden->stats[statistic];
    struct cell *absolute = &line->metrics[METRIC_DIFF + statistic];
    struct cell *relative = &line->metrics[METRIC_RELATIVE + statistic];

    if (kind != line->golden->stat_kinds[statistic])
        return false;
    if (dialect == DIALECT_TABLE && (kind == SCALAR_ABSENT || target == golden)) {
        absolute->kind = relative->kind = CELL_INTEGER;
        absolute->integer = relative->integer = 0;
        return true;
    }
    if (kind != SCALAR_FLOAT || golden == 0 || !isfinite(target - golden))
        return false;
    absolute->kind = CELL_FLOAT;
    absolute->number = target - golden;
    relative->kind = CELL_PERCENT;
    relative->number = fabs(absolute->number / golden * 100);
    return true;
}

void line_measure_statistics(enum dialect dialect, struct line *line)
{
    for (size_t i = 0; i < STAT_COUNT; i++) {
        if (line->golden && !line->is_against_inference && measure_ordinary(dialect, line, i))
            continue;
        struct statistic_cells cells = (dialect == DIALECT_GRAPH ? graph_difference : table_difference)(line, i);

        line->metrics[METRIC_DIFF + i] = cells.absolute;
        line->metrics[METRIC_RELATIVE + i] = cells.relative;
    }
}

bool line_requires_grad_consistent(enum dialect dialect, const struct line *line)
{
    if (!line->target)
        return line->golden->form->requires_grad == GRAD_ABSENT;
    if (!line->golden)
        return dialect == DIALECT_TABLE && line->target->form->requires_grad == GRAD_ABSENT;
    return line->target->form->requires_grad == line->golden->form->requires_grad;
}
