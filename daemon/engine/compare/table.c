/* A table is made in batches of whole ops, small enough to stay in the cache until they are written.
 * When the job has fewer ranks than workers, several batches are made side by side.
 */
#include "engine/compare/table.h"

#include <stdlib.h>

#include "engine/compare/columns.h"
#include "engine/compare/gaps.h"
#include "engine/compare/joined.h"
#include "engine/measure/tensor_lines.h"
#include "engine/report/table_file.h"

enum { BATCH_LINES = 256, TENSOR_BATCH_LINES = 4096 };

struct batch {
    size_t start, end; /* Target rows. */
    VECTOR(struct line) lines;
    struct sheet_rows rows;
    struct line_encoder encoder;
    struct arena reasons;
};

struct table {
    const struct pairing *pairing;
    struct columns columns;
    struct str *stack_cells; /* By the op's index in the dump. */
    struct tensor_work tensors;
    struct batch *batches;
    size_t batch_count;

    struct tally tally;
    struct failing_row first_of[VERDICT_COUNT];
};

static void encode_stacks(struct table *table, enum sheet_format format)
{
    const struct pairing *pairing = table->pairing;
    const struct dump *dump = pairing->target.dump;
    struct str *encoded = ARENA_ARRAY(pairing->arena, struct str, pairing->stacks ? pairing->stacks->stack_count : 0);

    table->stack_cells = ARENA_ARRAY(pairing->arena, struct str, dump->call_count);
    for (size_t i = 0; i < dump->call_count; i++) {
        const struct stack *stack = stacks_find(pairing->stacks, dump->calls[i].label);
        if (stack && !encoded[stack->index].len)
            encoded[stack->index] = columns_encode_stack(pairing->arena, format, stack);
        if (stack)
            table->stack_cells[i] = encoded[stack->index];
    }
}

static void plan_tensor_work(struct table *table)
{
    const struct pairing *pairing = table->pairing;
    struct tensor_work *work = &table->tensors;

    work->env = pairing->job->env;
    work->target = pairing->target.dump;
    work->golden = pairing->golden.dump;
    work->log = pairing->job->settings.options.tensor_log;
    work->unit = pairing->unit;
    work->progress_from = pairing->read_share;
    work->progress_to = 0.99;
    for (size_t i = 0; i < pairing->target.count; i++) {
        struct line line = pairing_line(pairing, i);
        work->total_bytes += tensor_line_bytes(line.target, line.golden);
    }
}

static void measure_batch(struct table *table, struct batch *batch)
{
    batch->lines.count = 0;
    for (size_t i = batch->start; i < batch->end; i++) {
        VECTOR_PUSH(batch->lines, pairing_line(table->pairing, i));
        if (table->columns.mode == MODE_STATISTICS)
            line_measure_statistics(DIALECT_TABLE, &batch->lines.items[i - batch->start]);
    }
    if (table->columns.mode == MODE_TENSOR) {
        arena_reset(&batch->reasons);
        lines_measure_tensors(&table->tensors, &batch->reasons, batch->lines.items, batch->lines.count);
    }
}

static void make_batch(void *context, size_t index, unsigned worker)
{
    struct table *table = context;
    struct batch *batch = &table->batches[index];
    const struct rows *target = &table->pairing->target;

    (void)worker;
    measure_batch(table, batch);
    sheet_rows_clear(&batch->rows);
    for (size_t start = batch->start, end; start < batch->end; start = end) {
        struct line *lines = &batch->lines.items[start - batch->start];
        struct str stack = table->stack_cells[target->items[start].op - target->dump->calls];

        end = rows_op_end(target, start);
        lines_judge(&table->pairing->judging, lines, end - start);
        size_t first = 0;
        while (first < end - start && lines[first].target == &absent_target)
            first++;
        for (size_t i = 0; i < end - start; i++)
            columns_add_line(&table->columns, &batch->rows, &batch->encoder, &lines[i], i == first ? stack : STR(""));
    }
}

static void count_batch(struct table *table, const struct batch *batch)
{
    const struct pairing *pairing = table->pairing;

    for (size_t i = 0; i < batch->lines.count; i++) {
        const struct line *line = &batch->lines.items[i];
        uint64_t earlier = table->tally.verdicts[line->verdict];

        if (earlier == 0)
            table->first_of[line->verdict] = (struct failing_row){&pairing->target.items[batch->start + i],
                                                                  !line->rules && line->notes & UNCOMPARED_NOTES};
        if (line->verdict != VERDICT_PASS && earlier < SUMMARY_FINDINGS_MAX)
            line_report(&pairing->job->env->summary, pairing->files->id, batch->start + i, line);
        tally_count(&table->tally, line->verdict, line->notes);
    }
}

static bool write_batches(struct table *table, struct table_file *file, struct error *err)
{
    const struct pairing *pairing = table->pairing;
    const struct rows *target = &pairing->target;
    bool tensors = table->columns.mode == MODE_TENSOR;
    size_t batch_lines = tensors ? TENSOR_BATCH_LINES : BATCH_LINES;

    for (size_t next = 0; next < target->count;) {
        size_t count = 0;

        for (; count < table->batch_count && next < target->count; count++) {
            table->batches[count].start = next;
            next = table->batches[count].end = rows_op_end(target, MIN(next + batch_lines, target->count) - 1);
        }
        parallel_for(pairing->job->env->parallel, count, make_batch, table);
        for (size_t i = 0; i < count; i++) {
            if (!table_file_append(file, &table->batches[i].rows, err))
                return false;
            count_batch(table, &table->batches[i]);
        }
        if (!tensors)
            env_progress(pairing->job->env, pairing->unit, "write",
                         pairing->read_share + (0.99 - pairing->read_share) * (double)next / (double)target->count);
    }
    return true;
}

static void create_batches(struct table *table, enum sheet_format format)
{
    const struct compare_job *job = table->pairing->job;
    size_t workers = parallel_workers(job->env->parallel);

    /* Tensors are spread over the pool within a batch, which keeps their log in order. */
    bool alone = table->columns.mode == MODE_TENSOR || workers == 1 || job->plan.count >= 2 * workers;
    table->batch_count = alone ? 1 : 4 * workers / job->plan.count;
    table->batches = xcalloc(table->batch_count, sizeof *table->batches);
    for (size_t i = 0; i < table->batch_count; i++)
        table->batches[i].rows.format = format;
}

static void free_batches(struct table *table)
{
    for (size_t i = 0; i < table->batch_count; i++) {
        free(table->batches[i].lines.items);
        sheet_rows_free(&table->batches[i].rows);
        line_encoder_free(&table->batches[i].encoder);
        arena_free(&table->batches[i].reasons);
    }
    free(table->batches);
}

bool table_write(const struct pairing *pairing, struct failing_row *suspect, struct error *err)
{
    const struct compare_settings *settings = &pairing->job->settings;
    struct job_env *env = pairing->job->env;
    struct sheet_rows header = {.format = settings->options.xlsx ? SHEET_XLSX : SHEET_CSV};
    struct table table = {
        .pairing = pairing,
        .columns = {pairing->judging.mode, pairing->stacks != NULL, settings->accuracy_column,
                    settings->options.highlight},
    };
    const char *stem = pairing->job->plan.is_debug ? "debug_compare_result" : "compare_result";

    columns_add_header(&table.columns, &header);
    encode_stacks(&table, header.format);
    create_batches(&table, header.format);
    if (table.columns.mode == MODE_TENSOR)
        plan_tensor_work(&table);
    struct table_file *file = table_file_create(env->staging, unit_file_prefix(pairing->arena, pairing->files, stem),
                                                &header, pairing->target.count, err);
    bool ok = file && write_batches(&table, file, err) && table_file_finish(file, err);
    table_file_destroy(file);
    free_batches(&table);
    sheet_rows_free(&header);
    if (!ok)
        return false;

    table.tally.golden_only =
        match_count_golden_only(pairing->arena, pairing->matches, &pairing->target, &pairing->golden);
    summary_add_tally(&env->summary, &table.tally);
    gaps_check_golden_only(&env->summary, pairing->files->id, pairing->golden.dump, table.tally.golden_only, "rows");
    *suspect = table.first_of[table.tally.verdicts[VERDICT_ERROR] ? VERDICT_ERROR : VERDICT_WARNING];
    return true;
}
