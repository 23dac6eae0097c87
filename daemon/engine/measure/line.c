/* A line's cells. Its verdict is in rules.c. */
#include "engine/measure/line.h"

#include "engine/formats/msprobe/leaf.h"

#include <inttypes.h>
#include <math.h>
#include <strings.h>

static void add_integer(struct buffer *out, const struct cell *cell)
{
    if (cell->integer >= INT64_MIN && cell->integer <= INT64_MAX)
        buffer_add_int(out, (int64_t)cell->integer);
    else if (cell->integer < 0)
        buffer_printf(out, "-%" PRIu64, (uint64_t)-cell->integer);
    else
        buffer_printf(out, "%" PRIu64, (uint64_t)cell->integer);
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

    if (cell->kind == CELL_INTEGER)
        add_integer(out, cell);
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

static struct statistic_cells both(struct cell cell)
{
    return (struct statistic_cells){cell, cell};
}

static struct cell word_cell(enum cell_kind kind)
{
    return (struct cell){.kind = kind};
}

static struct cell float_cell(double number)
{
    return (struct cell){.kind = CELL_FLOAT, .number = number};
}

static struct cell percent_cell(double difference, double golden)
{
    return (struct cell){.kind = CELL_PERCENT, .number = fabs(difference / golden * 100)};
}

static bool names_a_device(const struct pyval *value)
{
    static const struct str devices[] = {STR_INIT("npu"), STR_INIT("cpu"), STR_INIT("cuda")};

    for (struct str text = pyval_str(value); text.len; text = str_skip(text, 1))
        for (size_t i = 0; i < ARRAY_LEN(devices); i++)
            if (text.len >= devices[i].len && strncasecmp(text.data, devices[i].data, devices[i].len) == 0)
                return true;
    return false;
}

static struct statistic_cells table_difference_of_texts(const struct pyval *target, const struct pyval *golden)
{
    if (pyval_same_text(target, golden))
        return both((struct cell){.kind = CELL_INTEGER, .integer = 0});
    if (str_equal(pyval_str(target), STR("N/A")) || str_equal(pyval_str(golden), STR("N/A")) ||
        (names_a_device(target) && names_a_device(golden)))
        return both(word_cell(CELL_NOT_AVAILABLE));
    return both(word_cell(CELL_DIFFERENT));
}

static struct statistic_cells table_difference(const struct pyval *target, const struct pyval *golden)
{
    double t = target->number, g = golden->number;

    if ((target->kind != PY_FLOAT || golden->kind != PY_FLOAT) &&
        (!pyval_loose_number(target, &t) || !pyval_loose_number(golden, &g)))
        return table_difference_of_texts(target, golden);
    if (t == g || (isnan(t) && isnan(g)))
        return both((struct cell){.kind = CELL_INTEGER, .integer = 0});
    if (isnan(t) || isnan(g))
        return both(word_cell(CELL_NAN));
    if (isinf(t) || isinf(g))
        return both(float_cell(t - g));
    return (struct statistic_cells){float_cell(t - g), g == 0 ? float_cell(INFINITY) : percent_cell(t - g, g)};
}

static struct statistic_cells graph_difference(const struct pyval *target, const struct pyval *golden)
{
    double t, g;

    if (!pyval_number(target, &t) || !pyval_number(golden, &g))
        return both(word_cell(CELL_NOT_AVAILABLE));
    double difference = t - g;
    struct cell absolute = float_cell(difference);
    if (isnan(difference))
        return both(word_cell(CELL_NAN));
    if (target->kind == PY_INT && golden->kind == PY_INT) {
        absolute = (struct cell){.kind = CELL_INTEGER, .integer = target->integer};
        absolute.integer -= golden->integer;
        difference = (double)absolute.integer;
    } else if (target->kind == PY_BIG_INT && pyval_equal(target, golden)) {
        absolute = (struct cell){.kind = CELL_INTEGER, .integer = 0};
    }
    return (struct statistic_cells){absolute, g == 0 ? word_cell(CELL_NOT_AVAILABLE) : percent_cell(difference, g)};
}

/* Nearly every statistic is a pair of identical values or of finite floats. Their cells are
 * stored in place, which is several times faster than passing them through the general functions. */
static inline bool measure_ordinary(enum dialect dialect, struct line *line, size_t statistic)
{
    const struct pyval *target = LEAF_STATISTIC(line->target, statistic),
                       *golden = LEAF_STATISTIC(line->golden, statistic);
    struct cell *absolute = &line->metrics[METRIC_DIFF + statistic];
    struct cell *relative = &line->metrics[METRIC_RELATIVE + statistic];

    if (target->kind != golden->kind)
        return false;
    if (dialect == DIALECT_TABLE && (target->kind == PY_NONE || target->integer == golden->integer) &&
        target->count == golden->count) {
        absolute->kind = relative->kind = CELL_INTEGER;
        absolute->integer = relative->integer = 0;
        return true;
    }
    if (target->kind != PY_FLOAT || golden->number == 0 || !isfinite(target->number - golden->number))
        return false;
    absolute->kind = CELL_FLOAT;
    absolute->number = target->number - golden->number;
    relative->kind = CELL_PERCENT;
    relative->number = fabs(absolute->number / golden->number * 100);
    return true;
}

void line_measure_statistics(enum dialect dialect, struct line *line)
{
    for (size_t i = 0; i < STAT_COUNT; i++) {
        struct statistic_cells cells;

        if (line->golden && !line->is_against_inference && measure_ordinary(dialect, line, i))
            continue;
        if (!line->golden)
            cells = both(word_cell(dialect == DIALECT_GRAPH ? CELL_BLANK : CELL_NOT_AVAILABLE));
        else if (dialect == DIALECT_GRAPH)
            cells = graph_difference(LEAF_STATISTIC(line->target, i), LEAF_STATISTIC(line->golden, i));
        else
            cells = table_difference(LINE_STATISTIC(line, SIDE_TARGET, i), LINE_STATISTIC(line, SIDE_GOLDEN, i));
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
