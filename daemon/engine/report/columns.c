#include "engine/report/columns.h"

#include <math.h>
#include <stdlib.h>

#include "engine/formats/msprobe/leaf.h"

#define NOT_AVAILABLE STR("N/A")

enum { RECENT_COUNT = 128, RECENT_SIZE_MAX = 408 };

/* With statistics, the cells from the dtypes to the golden's norm follow from the two values alone: first from their
 * forms, and then from their numbers. A tensor has a line for each call and module that it passes, in one view or
 * another, so most lines can copy both runs of cells from lines shortly before. */
struct recent_cells {
    struct value target, golden;
    size_t size;
    char cells[RECENT_SIZE_MAX];
};

void line_encoder_free(struct line_encoder *encoder)
{
    buffer_free(&encoder->scratch);
    free(encoder->recent);
}

static void add_names(struct sheet_rows *rows, const char *const *names)
{
    for (; *names; names++)
        sheet_add_text(rows, str_from(*names));
}

#define ADD_NAMES(rows, ...) add_names(rows, (const char *const[]){__VA_ARGS__, NULL})

void columns_add_header(const struct table_columns *columns, struct sheet_rows *rows)
{
    ADD_NAMES(rows, "NPU Name", "Bench Name", "NPU Dtype", "Bench Dtype", "NPU Tensor Shape", "Bench Tensor Shape",
              "NPU Requires_grad", "Bench Requires_grad");
    for (size_t i = 0; i < metric_count(columns->mode); i++)
        sheet_add_text(rows, metric_name(columns->mode, i));
    if (columns->mode == MODE_MD5)
        ADD_NAMES(rows, "NPU MD5", "BENCH MD5");
    else
        ADD_NAMES(rows, "NPU max", "NPU min", "NPU mean", "NPU l2norm", "Bench max", "Bench min", "Bench mean",
                  "Bench l2norm");
    ADD_NAMES(rows, "Requires_grad Consistent", "Result", "Err_message");
    if (columns->has_stacks)
        ADD_NAMES(rows, "NPU_Stack_Info");
    if (columns->mode == MODE_TENSOR)
        ADD_NAMES(rows, "Data_name");
    if (columns->mode == MODE_TENSOR && columns->has_accuracy)
        ADD_NAMES(rows, "Accuracy Reached or Not");
    ADD_NAMES(rows, "Note");
    if (columns->mode == MODE_TENSOR)
        ADD_NAMES(rows, "Reason");
    if (columns->has_sketches)
        ADD_NAMES(rows, "SketchRelativeErr");
    sheet_end_row(rows, ROW_HEADER);
}

struct str columns_encode_stack(struct arena *arena, enum sheet_format format, const struct stack *stack)
{
    struct sheet_rows rows = {.format = format};
    struct buffer text = {0};
    struct pyval *frames = ARENA_ARRAY(arena, struct pyval, stack->count);

    for (size_t i = 0; i < stack->count; i++)
        frames[i] = pyval_from_str(stack->frames[i].text);
    pyval_add_repr(&text, &(struct pyval){.kind = PY_LIST, .count = stack->count, .items = frames});
    sheet_add_text(&rows, buffer_str(&text));
    struct str cell = arena_str(arena, buffer_str(&rows.cells));
    buffer_free(&text);
    sheet_rows_free(&rows);
    return cell;
}

/* Adds what was gathered in `scratch`, and empties it. */
static void add_gathered(struct sheet_rows *rows, struct buffer *scratch)
{
    sheet_add_text(rows, buffer_str(scratch));
    scratch->len = 0;
}

static void add_fields(struct sheet_rows *rows, struct buffer *scratch, const struct line *line, enum line_field field)
{
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        line_add_field(scratch, line, side, field);
        add_gathered(rows, scratch);
    }
}

static void add_forms(struct sheet_rows *rows, struct buffer *scratch, const struct line *line)
{
    if (line->golden && !line->is_against_inference) {
        sheet_add_text(rows, line->target->form->dtype_label);
        sheet_add_text(rows, line->golden->form->dtype_label);
        sheet_add_text(rows, line->target->form->shape_label);
        sheet_add_text(rows, line->golden->form->shape_label);
    } else {
        add_fields(rows, scratch, line, FIELD_DTYPE);
        add_fields(rows, scratch, line, FIELD_SHAPE);
    }
    sheet_add_text(rows, requires_grad_text(line->target ? line->target->form->requires_grad : GRAD_ABSENT));
    sheet_add_text(rows, requires_grad_text(line->golden ? line->golden->form->requires_grad : GRAD_ABSENT));
}

static void add_metric(struct sheet_rows *rows, struct buffer *scratch, enum dump_mode mode, const struct cell *cell)
{
    /* msprobe writes an infinite difference without the space that guards other infinities. */
    if (cell->kind == CELL_FLOAT && (mode == MODE_TENSOR || !isinf(cell->number))) {
        sheet_add_double(rows, cell->number);
    } else if (cell->kind == CELL_PERCENT) {
        sheet_add_percent(rows, cell->number);
    } else if (cell->kind == CELL_INTEGER) {
        sheet_add_int(rows, (int64_t)cell->integer);
    } else {
        cell_add_text(scratch, cell);
        add_gathered(rows, scratch);
    }
}

static void add_statistics(struct sheet_rows *rows, struct buffer *scratch, const struct line *line, enum side side)
{
    for (size_t i = 0; i < STAT_COUNT; i++) {
        struct scalar statistic = line_statistic(line, side, i);

        if (i > STAT_MIN && (side == SIDE_TARGET ? line->target_rest : line->golden_rest)) {
            line_add_field(scratch, line, side, i == STAT_MEAN ? FIELD_MEAN : FIELD_NORM);
            add_gathered(rows, scratch);
        } else if (statistic.kind == SCALAR_FLOAT) {
            sheet_add_double(rows, statistic.number);
        } else if (statistic.kind == SCALAR_INTEGER && statistic.fits_int64) {
            sheet_add_int(rows, statistic.integer);
        } else {
            scalar_add_text(scratch, &statistic);
            add_gathered(rows, scratch);
        }
    }
}

static void add_numbers(struct sheet_rows *rows, struct buffer *scratch, enum dump_mode mode, const struct line *line)
{
    for (size_t i = 0, count = metric_count(mode); i < count; i++)
        add_metric(rows, scratch, mode, &line->metrics[i]);
    if (mode == MODE_MD5) {
        add_fields(rows, scratch, line, FIELD_CHECKSUM);
        return;
    }
    size_t start = rows->cells.len;
    add_statistics(rows, scratch, line, SIDE_TARGET);
    if (line->golden && !line->is_against_inference && value_same_bits(line->target, line->golden))
        sheet_repeat_cells(rows, start);
    else
        add_statistics(rows, scratch, line, SIDE_GOLDEN);
}

/* Keeps the line's cells from offset `start` on. */
static void remember(struct recent_cells *slot, const struct line *line, const struct sheet_rows *rows, size_t start)
{
    if (rows->cells.len - start > RECENT_SIZE_MAX)
        return;
    slot->target = *line->target;
    slot->golden = *line->golden;
    slot->size = rows->cells.len - start;
    memcpy(slot->cells, rows->cells.data + start, slot->size);
}

static void recall_values(struct sheet_rows *rows, struct line_encoder *encoder, const struct line *line)
{
    const struct value *target = line->target, *golden = line->golden;
    size_t start = rows->cells.len;

    if (!encoder->recent)
        encoder->recent = xcalloc(2 * RECENT_COUNT, sizeof *encoder->recent);
    struct recent_cells *forms = &encoder->recent[target->form->index % RECENT_COUNT];
    struct recent_cells *numbers = &encoder->recent[RECENT_COUNT + str_hash(STR_BYTES(target->stats)) % RECENT_COUNT];

    if (forms->target.form == target->form && forms->golden.form == golden->form) {
        buffer_add_bytes(&rows->cells, forms->cells, forms->size);
    } else {
        add_forms(rows, &encoder->scratch, line);
        remember(forms, line, rows, start);
    }
    start = rows->cells.len;
    if (numbers->size && value_same_bits(&numbers->target, target) && value_same_bits(&numbers->golden, golden)) {
        buffer_add_bytes(&rows->cells, numbers->cells, numbers->size);
    } else {
        add_numbers(rows, &encoder->scratch, MODE_STATISTICS, line);
        remember(numbers, line, rows, start);
    }
}

static struct str accuracy_reached(const struct line *line)
{
    const struct cell *cosine = &line->metrics[METRIC_COSINE], *error = &line->metrics[METRIC_MAX_ABS];

    if (cosine->kind == CELL_SHAPE_UNMATCHED)
        return STR("Unmatched");
    if (cosine->kind == CELL_NOT_AVAILABLE)
        return STR("No");
    if (cosine->kind != CELL_FLOAT || error->kind != CELL_FLOAT)
        return STR("None");
    bool missed = cosine->number < 0.9 || error->number > 1 || (cosine->number < 0.99 && error->number > 0.001);
    return missed ? STR("No") : STR("Yes");
}

static void add_tensor_columns(const struct table_columns *columns, struct sheet_rows *rows, struct buffer *scratch,
                               const struct line *line)
{
    struct buffer name = {0};

    for (enum side side = 0; side < SIDE_COUNT; side++, name.len = 0) {
        line_add_field(&name, line, side, FIELD_FILE);
        buffer_add(scratch, side == SIDE_TARGET ? STR("[") : STR(", "));
        pyval_add_repr(scratch, (struct pyval[]){pyval_from_str(buffer_str(&name))});
    }
    buffer_free(&name);
    buffer_add_char(scratch, ']');
    add_gathered(rows, scratch);
    if (columns->has_accuracy)
        sheet_add_text(rows, accuracy_reached(line));
}

static void add_notes(struct sheet_rows *rows, struct buffer *scratch, unsigned notes)
{
    for (; notes; notes &= notes - 1) {
        if (scratch->len)
            buffer_add_char(scratch, ' ');
        buffer_add(scratch, note_name((enum note)__builtin_ctz(notes)));
    }
    add_gathered(rows, scratch);
}

static void add_sketch_error(struct sheet_rows *rows, struct sketch_gap gap)
{
    if (gap.error < 0)
        sheet_add_text(rows, NOT_AVAILABLE);
    else if (gap.has_hashes && gap.error > 0)
        sheet_add_text(rows, STR("Diff"));
    else
        sheet_add_percent(rows, gap.error * 100.0);
}

void columns_add_line(const struct table_columns *columns, struct sheet_rows *rows, struct line_encoder *encoder,
                      const struct line *line, struct str stack_cell)
{
    static const enum row_style highlights[VERDICT_COUNT] = {ROW_PLAIN, ROW_YELLOW, ROW_RED};
    struct buffer *scratch = &encoder->scratch;

    sheet_add_text(rows, line->name);
    sheet_add_text(rows, line->golden_name);
    if (columns->mode == MODE_STATISTICS && line->golden && !line->is_against_inference) {
        recall_values(rows, encoder, line);
    } else {
        add_forms(rows, scratch, line);
        add_numbers(rows, scratch, columns->mode, line);
    }
    sheet_add_bool(rows, line_requires_grad_consistent(DIALECT_TABLE, line));
    sheet_add_text(rows, verdict_name(line->verdict));
    line_add_messages(scratch, line);
    add_gathered(rows, scratch);
    if (stack_cell.len)
        buffer_add(&rows->cells, stack_cell);
    else if (columns->has_stacks)
        sheet_add_text(rows, NOT_AVAILABLE);
    if (columns->mode == MODE_TENSOR)
        add_tensor_columns(columns, rows, scratch, line);
    add_notes(rows, scratch, line->notes);
    if (columns->mode == MODE_TENSOR)
        sheet_add_text(rows, str_from(line->reason ? line->reason : ""));
    if (columns->has_sketches)
        add_sketch_error(rows, line_sketch_gap(line));
    sheet_end_row(rows, columns->highlight ? highlights[line->verdict] : ROW_PLAIN);
}
