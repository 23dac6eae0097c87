#include "engine/measure/tensor_lines.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "engine/formats/format.h"
#include "engine/measure/operand.h"

enum { DECIMALS = 12, DECIMALS_NEAR_ONE = 6, REASONS_SHOWN_MAX = 3 };

struct tensor_batch {
    struct tensor_work *work;
    const struct line_source *source; /* Or NULL. */
    struct line *lines;
    struct meter meter;
    struct buffer *reasons; /* By line, since the workers cannot share the arena. */
};

/* One line while it is measured. */
struct line_turn {
    struct tensor_batch *batch;
    struct line *line;
    struct buffer *reason;
    uint64_t bytes;
    atomic_uint_fast64_t counted_bytes;
    struct line_result result;
};

static uint64_t value_bytes(const struct value *value)
{
    /* The cap keeps a unit's total from wrapping, whatever its shapes claim. */
    return MIN(value->form->count, UINT64_C(1) << 34) * MAX(dtypes[value->form->dtype].size, 1);
}

uint64_t tensor_line_bytes(const struct value *target, const struct value *golden)
{
    if (!golden || !target || !value_file(target).len || !value_file(golden).len)
        return 0;
    return value_bytes(target) + value_bytes(golden);
}

static void count_bytes(struct tensor_work *work, uint64_t bytes)
{
    if (bytes == 0 || work->total_bytes == 0)
        return;
    double done = (double)(atomic_fetch_add(&work->done_bytes, bytes) + bytes) / (double)work->total_bytes;
    env_progress(work->env, work->unit, "tensors",
                 work->progress_from + (work->progress_to - work->progress_from) * MIN(done, 1));
}

static void count_block(void *context, double share)
{
    struct line_turn *turn = context;
    uint64_t bytes = (uint64_t)(share * (double)turn->bytes);

    atomic_fetch_add(&turn->counted_bytes, bytes);
    count_bytes(turn->batch->work, bytes);
}

static void set_all_metrics(struct line *line, enum cell_kind kind)
{
    for (size_t i = 0; i < TENSOR_METRIC_COUNT; i++)
        line->metrics[i] = (struct cell){.kind = kind};
}

static void note_failure(struct line_turn *turn, const struct error *err)
{
    turn->line->notes |= BIT(err->errno_value == ENOENT ? NOTE_NO_FILE : NOTE_UNREADABLE);
    buffer_add(turn->reason, turn->reason->len ? STR("; ") : STR(""));
    utf8_repair(turn->reason, str_from(err->text)); /* It may quote a damaged file. */
}

static double round_to(double number, int decimals)
{
    char text[64];

    /* From 2^52 on there are no decimals to drop. */
    if (!(fabs(number) < 0x1p52))
        return number;
    snprintf(text, sizeof text, "%.*f", decimals, number);
    return strtod(text, NULL);
}

static struct cell number_cell(double number)
{
    return (struct cell){.kind = isnan(number) ? CELL_NAN : CELL_FLOAT, .number = number};
}

static struct cell share_cell(uint64_t past, uint64_t count)
{
    return number_cell(round_to((double)(count - past) / (double)count, DECIMALS));
}

void line_set_tensor_metrics(struct line *line, const struct difference *difference)
{
    const struct sums *sums = &difference->sums;
    struct cell *cells = line->metrics;

    line->notes |= difference->nonfinite_differs ? BIT(NOTE_NONFINITE_DIFFERS) : 0;
    line->notes |= difference->imaginary_differs ? BIT(NOTE_IMAGINARY_DIFFERS) : 0;
    if (difference->nonfinite_moved && difference->count > 1) {
        set_all_metrics(line, CELL_NOT_AVAILABLE);
        return;
    }
    cells[METRIC_MAX_ABS] = number_cell(round_to(sums->max_error, DECIMALS));
    cells[METRIC_MAX_RELATIVE] = number_cell(round_to(sums->max_relative, DECIMALS));
    /* A single element has no cosine to show its sign. */
    double golden_norm = sqrt(sums->golden_square);
    double norm_error = difference->count == 1 ? sums->max_error : fabs(sqrt(sums->target_square) - golden_norm);
    cells[METRIC_NORM_ERROR] = (struct cell){.kind = CELL_PERCENT, .number = norm_error / golden_norm * 100};
    if (difference->count == 1)
        return;
    double cosine = round_to(difference_cosine(difference), DECIMALS);
    cells[METRIC_COSINE] = number_cell(cosine > 0.9999 ? round_to(cosine, DECIMALS_NEAR_ONE) : cosine);
    cells[METRIC_DISTANCE] = number_cell(sqrt(sums->error_square));
    cells[METRIC_ONE_THOUSANDTH] = share_cell(sums->past_one_thousandth, difference->count);
    cells[METRIC_FIVE_THOUSANDTHS] = share_cell(sums->past_five_thousandths, difference->count);
}

/* The shape rule reads dump.json, so it misses files that disagree where dump.json agrees. */
static void note_unlike_files(struct line_turn *turn, const struct operand *target, const struct operand *golden)
{
    struct line *line = turn->line;
    struct buffer reason = {0};

    if (line->target_rest || line->golden_rest ||
        !str_equal(line->target->form->shape_label, line->golden->form->shape_label) ||
        (tensor_count(&target->tensor) == 0 && line->target->form->count == 0))
        return;
    buffer_printf(&reason, "both dumps give the shape %.*s, but %s holds ", STR_ARG(line->target->form->shape_label),
                  target->files->path);
    shape_add_text(&reason, tensor_shape(&target->tensor));
    buffer_printf(&reason, " and %s holds ", golden->files->path);
    shape_add_text(&reason, tensor_shape(&golden->tensor));
    line->notes |= BIT(NOTE_UNREADABLE);
    utf8_repair(turn->reason, buffer_str(&reason));
    buffer_free(&reason);
}

static void measure_operands(struct line_turn *turn, struct operand *target, struct operand *golden)
{
    struct block_progress progress = {count_block, turn};
    struct error err;
    bool is_empty = tensor_count(&target->tensor) == 0;

    if (is_empty || !tensor_shapes_agree(&target->tensor, &golden->tensor)) {
        set_all_metrics(turn->line, is_empty ? CELL_UNSUPPORTED : CELL_SHAPE_UNMATCHED);
        note_unlike_files(turn, target, golden);
        return;
    }
    operand_clear_garbage_rows(target, turn->result.target, turn->line->target);
    operand_clear_garbage_rows(golden, turn->result.golden, turn->line->golden);
    if (tensors_measure(&turn->batch->meter, &target->tensor, &golden->tensor, &progress, &turn->result.difference,
                        &err))
        line_set_tensor_metrics(turn->line, &turn->result.difference);
    else
        note_failure(turn, &err);
}

/* The dumper need not save a tensor without elements. */
static bool should_have_file(const struct value *value)
{
    return value_file(value).len || value->form->count > 0;
}

static bool open_side(struct line_turn *turn, struct operand *operand, const struct dump *dump,
                      struct dumped_value side)
{
    struct error err;
    bool ok = operand_open_parts(operand, dump, side.value, side.next, &err);

    if (!ok && should_have_file(side.value))
        note_failure(turn, &err);
    return ok;
}

/* False if the line is left to its own two files. */
static bool ask_source(struct line_turn *turn, size_t index)
{
    const struct line_source *source = turn->batch->source;
    struct error err;
    enum line_outcome outcome = source->measure(source->context, index, &turn->batch->meter, &turn->result, &err);

    if (outcome == LINE_MEASURED)
        line_set_tensor_metrics(turn->line, &turn->result.difference);
    else if (outcome == LINE_SHAPES_DIFFER)
        set_all_metrics(turn->line, CELL_SHAPE_UNMATCHED);
    else if (outcome == LINE_RELATION_UNKNOWN)
        turn->line->notes |= BIT(NOTE_RELATION_UNKNOWN);
    else if (outcome == LINE_FAILED)
        note_failure(turn, &err);
    return outcome != LINE_FROM_OWN_FILES;
}

static void measure_line(void *context, size_t index, unsigned worker)
{
    struct tensor_batch *batch = context;
    struct line *line = &batch->lines[index];
    struct line_turn turn = {batch, line, &batch->reasons[index], tensor_line_bytes(line->target, line->golden),
                             .result = {.target = batch->work->target, .golden = batch->work->golden}};
    struct error err;

    (void)worker;
    if (batch->work->announces)
        env_message(batch->work->env, MESSAGE_LOG, "comparing %.*s", STR_ARG(line->name));
    set_all_metrics(line, CELL_UNSUPPORTED);
    if (batch->source && ask_source(&turn, index))
        return;
    if (!line->golden && value_file(line->target).len) {
        struct arena scratch = {0};

        if (!turn.result.target->format->tensor_path(&scratch, turn.result.target, line->target, &err))
            note_failure(&turn, &err);
        arena_free(&scratch);
    }
    if (!line->target || !line->golden || (!should_have_file(line->target) && !should_have_file(line->golden)))
        return;
    struct operand target, golden;
    bool has_target = open_side(&turn, &target, turn.result.target, line_side(line, SIDE_TARGET));
    if (open_side(&turn, &golden, turn.result.golden, line_side(line, SIDE_GOLDEN)) && has_target)
        measure_operands(&turn, &target, &golden);
    operand_close(&target);
    operand_close(&golden);
    count_bytes(batch->work, turn.bytes - MIN(turn.bytes, atomic_load(&turn.counted_bytes)));
}

static void log_line(struct job_env *env, const struct line *line)
{
    struct buffer text = {0};

    for (size_t i = 0; i < TENSOR_METRIC_COUNT && !line->reason; i++) {
        buffer_printf(&text, "%s%.*s ", i ? ", " : "", STR_ARG(metric_name(MODE_TENSOR, i)));
        cell_add_text(&text, &line->metrics[i]);
    }
    const char *outcome = line->target && line->golden ? buffer_cstr(&text) : "has no match";
    env_message(env, MESSAGE_LOG, "%.*s: %s", STR_ARG(line->name), line->reason ? line->reason : outcome);
    buffer_free(&text);
}

void lines_measure_tensors(struct tensor_work *work, const struct line_source *source, struct arena *arena,
                           struct line *lines, size_t count)
{
    struct tensor_batch batch = {work, source, lines, .reasons = ARENA_ARRAY(arena, struct buffer, count)};

    meter_init(&batch.meter, work->env->parallel);
    parallel_for(work->env->parallel, count, measure_line, &batch);
    meter_fini(&batch.meter);
    for (struct line *line = lines; line < lines + count; line++) {
        if (batch.reasons[line - lines].len)
            line->reason = buffer_move_to(&batch.reasons[line - lines], arena).data;
        if (work->log)
            log_line(work->env, line);
        if (line->reason && atomic_fetch_add(&work->reason_count, 1) < REASONS_SHOWN_MAX)
            env_warn(work->env, "%.*s is not compared: %s", STR_ARG(line->name), line->reason);
    }
}
