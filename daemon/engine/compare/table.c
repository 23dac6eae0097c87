/* A table is made in batches of whole ops, small enough to stay in the cache until they are written.
 * When the job has fewer ranks than workers, several batches are made side by side.
 */
#include "engine/compare/table.h"

#include <stdlib.h>

#include "engine/measure/tensor_lines.h"
#include "engine/report/columns.h"
#include "engine/report/table_file.h"

enum { BATCH_LINES = 256, TENSOR_BATCH_LINES = 4096 };

struct row_batch {
    size_t start, end; /* Target calls. */
    line_vector lines;
    struct sheet_rows rows;
    struct line_encoder encoder;
    struct arena texts; /* Names and reasons. */
};

struct table {
    const struct compared_pair *pair;
    struct table_columns columns;
    struct str *stack_cells; /* By the op's index in the dump. */
    struct tensor_work tensors;
    struct row_batch *batches;
    size_t batch_count;

    size_t lines_written;
    struct tally tally;
    struct str advice[VERDICT_COUNT]; /* On the first line of each verdict. */
};

static void encode_stacks(struct table *table, enum sheet_format format)
{
    const struct compared_pair *pair = table->pair;
    const struct dump *dump = pair->dumps[SIDE_TARGET];
    struct str *encoded = ARENA_ARRAY(pair->arena, struct str, pair->stacks ? pair->stacks->stack_count : 0);

    table->stack_cells = ARENA_ARRAY(pair->arena, struct str, dump->call_count);
    for (size_t i = 0; i < dump->call_count; i++) {
        const struct stack *stack = stacks_find(pair->stacks, dump->calls[i].label);
        if (stack && !encoded[stack->index].len)
            encoded[stack->index] = columns_encode_stack(pair->arena, format, stack);
        if (stack)
            table->stack_cells[i] = encoded[stack->index];
    }
}

static void plan_tensor_work(struct table *table)
{
    const struct compared_pair *pair = table->pair;
    struct tensor_work *work = &table->tensors;

    work->env = pair->job->env;
    work->target = pair->dumps[SIDE_TARGET];
    work->golden = pair->dumps[SIDE_GOLDEN];
    work->log = pair->job->options.tensor_log;
    work->unit = pair->unit->index;
    work->progress_from = pair->read_share;
    work->progress_to = 0.99;
    for (size_t i = 0; i < work->target->call_count; i++) {
        for (size_t k = 0; k < pair_line_count(pair, i); k++) {
            struct value_match values = pairing_value(&pair->pairing, i, k);

            work->total_bytes += tensor_line_bytes(values.target.value, values.golden.value);
        }
    }
}

static void make_batch(void *context, size_t index, unsigned worker)
{
    struct table *table = context;
    struct row_batch *batch = &table->batches[index];

    (void)worker;
    batch->lines.count = 0;
    arena_reset(&batch->texts);
    for (size_t call = batch->start; call < batch->end; call++)
        pair_add_lines(table->pair, call, &batch->texts, &batch->lines);
    if (table->columns.mode == MODE_TENSOR)
        lines_measure_tensors(&table->tensors, NULL, &batch->texts, batch->lines.items, batch->lines.count);

    sheet_rows_clear(&batch->rows);
    struct line *line = batch->lines.items;
    for (size_t call = batch->start; call < batch->end; call++) {
        struct str stack = table->stack_cells[call];
        size_t count = pair_line_count(table->pair, call);

        lines_judge(&table->pair->judging, line, count);
        for (; count > 0; count--, line++) {
            columns_add_line(&table->columns, &batch->rows, &batch->encoder, line, line->target ? stack : STR(""));
            stack = line->target ? STR("") : stack;
        }
    }
}

static const char *where_to_look(const struct line *line)
{
    struct dumped_value shown = line_side(line, line->target ? SIDE_TARGET : SIDE_GOLDEN);
    enum section section = shown.value->place->section;
    bool backward = shown.call->phase == PHASE_BACKWARD || shown.call->phase == PHASE_GRADIENTS;

    if (!line->rules && line->notes & UNCOMPARED_NOTES)
        return "This value could not be compared, and its Note says why. Dump both runs alike, or map its name.";
    if (section == SECTION_DEBUG)
        return "This value was saved by hand. Save the values that it is computed from, to find where they part.";
    if (section == SECTION_INPUT || section == SECTION_PARAMETERS)
        return backward ? "This gradient differs before the op runs. See whether the forward pass already differs."
                        : "This input differs before the op runs. Find what produced it, and suspect an in-place "
                          "op or overwritten memory.";
    if (shown.call->callee->listings & LISTED_NONDETERMINISTIC)
        return "This op may not be deterministic. Run both jobs again in deterministic mode.";
    return backward ? "The difference starts in this op. Examine its backward implementation."
                    : "The difference starts in this op. Examine its forward implementation.";
}

static struct str advise(struct arena *arena, const struct line *line, size_t index)
{
    struct str name = line->target ? line->name : line->golden_name;
    struct buffer text = {0};

    buffer_printf(&text, "Line: %zu\nSuspect Nodes: ", index);
    /* A line break in a name would pass for another field. */
    for (size_t i = 0; i < name.len; i++)
        buffer_add_char(&text, (char)((unsigned char)name.data[i] < ' ' ? ' ' : name.data[i]));
    buffer_printf(&text, "\nExpert Advice: %s\n", where_to_look(line));
    return buffer_move_to(&text, arena);
}

/* msprobe 8's advisor file is about the first error, or else the first warning. */
static bool write_advice(const struct table *table, char **advice, struct error *err)
{
    struct staged_file *file = pair_create_file(table->pair, "advisor", ".txt", err);
    struct str text = table->advice[table->tally.verdicts[VERDICT_ERROR] ? VERDICT_ERROR : VERDICT_WARNING];

    if (!text.len)
        text = STR("Line: NA\nSuspect Nodes: NA\nExpert Advice: No line is an error or a warning.\n");
    if (!file || !staged_file_write(file, text, err) || !staged_file_finish(file, err))
        return false;
    *advice = xstrdup_str(text);
    return true;
}

static void count_batch(struct table *table, const struct row_batch *batch)
{
    const struct compared_pair *pair = table->pair;

    for (size_t i = 0; i < batch->lines.count; i++, table->lines_written++) {
        const struct line *line = &batch->lines.items[i];
        uint64_t earlier = table->tally.verdicts[line->verdict];

        if (line->verdict != VERDICT_PASS && earlier == 0)
            table->advice[line->verdict] = advise(pair->arena, line, table->lines_written);
        if (line->verdict != VERDICT_PASS && earlier < SUMMARY_FINDINGS_MAX)
            line_report(&pair->job->env->summary, pair->unit->id, table->lines_written, line);
        tally_count(&table->tally, line->verdict, line->notes);
    }
}

static bool write_batches(struct table *table, struct table_file *file, struct error *err)
{
    const struct compared_pair *pair = table->pair;
    bool tensors = table->columns.mode == MODE_TENSOR;
    size_t batch_lines = tensors ? TENSOR_BATCH_LINES : BATCH_LINES, call_count = pair->pairing.target->call_count;

    for (size_t next = 0; next < call_count;) {
        size_t count = 0;

        for (; count < table->batch_count && next < call_count; count++) {
            table->batches[count].start = next;
            for (size_t lines = 0; lines < batch_lines && next < call_count;)
                lines += pair_line_count(pair, next++);
            table->batches[count].end = next;
        }
        parallel_for(pair->job->env->parallel, count, make_batch, table);
        for (size_t i = 0; i < count; i++) {
            if (!table_file_append(file, &table->batches[i].rows, err))
                return false;
            count_batch(table, &table->batches[i]);
        }
        if (!tensors)
            pair_report_progress(pair, next);
    }
    return true;
}

static void create_batches(struct table *table, enum sheet_format format)
{
    const struct compare_job *job = table->pair->job;
    size_t workers = parallel_workers(job->env->parallel);

    /* Tensors are spread over the pool within a batch, which keeps their log in order. */
    bool alone = table->columns.mode == MODE_TENSOR || workers == 1 || job->plan.count >= 2 * workers;
    table->batch_count = alone ? 1 : 4 * workers / job->plan.count;
    table->batches = ARENA_ARRAY(table->pair->arena, struct row_batch, table->batch_count);
    for (size_t i = 0; i < table->batch_count; i++)
        table->batches[i].rows.format = format;
}

static void free_batches(struct table *table)
{
    for (size_t i = 0; i < table->batch_count; i++) {
        free(table->batches[i].lines.items);
        sheet_rows_free(&table->batches[i].rows);
        line_encoder_free(&table->batches[i].encoder);
        arena_free(&table->batches[i].texts);
    }
}

bool table_write(const struct compared_pair *pair, char **advice, struct error *err)
{
    const struct compare_options *options = &pair->job->options;
    struct sheet_rows header = {.format = options->xlsx ? SHEET_XLSX : SHEET_CSV};
    struct table table = {
        .pair = pair,
        .columns = {pair->judging.mode, pair->stacks != NULL, options->input != NULL, options->highlight,
                    pair->job->plan.has_recordings},
    };
    const char *stem = pair->job->plan.is_debug ? "debug_compare_result" : "compare_result";
    size_t line_count = 0;

    for (size_t i = 0; i < pair->pairing.target->call_count; i++)
        line_count += pair_line_count(pair, i);
    columns_add_header(&table.columns, &header);
    encode_stacks(&table, header.format);
    create_batches(&table, header.format);
    if (table.columns.mode == MODE_TENSOR)
        plan_tensor_work(&table);
    struct table_file *file = table_file_create(
        pair->job->env->staging, unit_file_prefix(pair->arena, pair->unit, stem), &header, line_count, err);
    bool ok = file && write_batches(&table, file, err) && table_file_finish(file, err);
    table_file_destroy(file);
    free_batches(&table);
    sheet_rows_free(&header);
    if (ok)
        pair_summarise(pair, &table.tally);
    return ok && (!options->input || options->compare_only || write_advice(&table, advice, err));
}
