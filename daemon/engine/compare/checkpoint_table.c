#include "engine/compare/checkpoint_table.h"

#include "base/path.h"
#include "engine/diagnose/checkpoint/judge.h"
#include "engine/measure/tensor_lines.h"
#include "engine/report/columns.h"
#include "engine/report/table_file.h"

struct checkpoint_table {
    const struct judged_checkpoints *judged;
    const struct open_unit *open;
    struct table_columns columns;
    struct sheet_rows rows;
    struct line_encoder encoder;
    struct arena texts; /* Of one row. */
    struct tally tally;
    size_t count;
};

/* With the name of its file and, if it has a link, the statistics of that part. */
static const struct value *shown_value(struct checkpoint_table *table, const struct paired_tensor *paired,
                                       enum side side, const struct tensor_link *link)
{
    const struct call *call = &table->judged->dumps[side]->calls[paired - table->judged->content->tensors[side]];
    struct value *value = arena_copy(&table->texts, call->values, sizeof *value);

    if (paired->tensor->stored.piece_count)
        value_own_details(&table->texts, value)->file = path_name(str_from(paired->tensor->stored.pieces->path));
    if (link) {
        const struct difference *difference = &link->difference;
        const struct element_range *range = &difference->elements.ranges[side];

        value_set_statistic(value, STAT_MAX, range->max);
        value_set_statistic(value, STAT_MIN, range->min);
        value_set_statistic(value, STAT_MEAN, range->sum / (double)difference->count);
        value_set_statistic(
            value, STAT_NORM,
            sqrt(side == SIDE_TARGET ? difference->sums.target_square : difference->sums.golden_square));
    }
    return value;
}

static const char *relation_of(struct checkpoint_table *table, const struct paired_tensor *paired,
                               const struct tensor_link *link)
{
    if (!link)
        return paired->twin
                   ? arena_printf(&table->texts, "equal to %s on the same side", paired->twin->tensor->label.data).data
                   : "has nothing to compare";
    if (!link_holds(link))
        return "differs";
    const char *making = making_text(&table->texts, table->judged->content, paired, false);
    return *making ? making : link_text(&table->texts, link);
}

static void add_row(struct checkpoint_table *table, const struct paired_tensor *paired, enum side side,
                    const struct tensor_link *link)
{
    const struct tensor_finding *finding = finding_of(table->judged, paired, side);
    const struct paired_tensor *target = side == SIDE_TARGET ? paired : NULL;
    const struct paired_tensor *golden = !target ? paired
                                         : link  ? link_end(table->judged->content, link, SIDE_GOLDEN)
                                                 : paired->namesake;
    bool is_blamed = finding->reason && (finding->link == link || !link || !link_holds(link));
    struct line line = {target ? target->tensor->label : STR("N/A"),
                        golden ? golden->tensor->label : STR("N/A"),
                        target ? shown_value(table, target, SIDE_TARGET, link) : NULL,
                        golden ? shown_value(table, golden, SIDE_GOLDEN, link) : NULL,
                        .is_against_inference = !target,
                        .reason = is_blamed ? finding->reason : relation_of(table, paired, link)};

    for (size_t i = 0; i < TENSOR_METRIC_COUNT; i++)
        line.metrics[i].kind = !link && target && golden && is_blamed ? CELL_SHAPE_UNMATCHED : CELL_UNSUPPORTED;
    if (link)
        line_set_tensor_metrics(&line, &link->difference);
    if (!link && !paired->twin && !paired->namesake)
        line.notes = BIT(NOTE_UNMATCHED);
    line.verdict = is_blamed && !finding->is_doubt ? VERDICT_ERROR
                   : is_blamed || line.notes       ? VERDICT_WARNING
                                                   : VERDICT_PASS;
    if (is_blamed)
        line.remark = arena_printf(&table->texts, "%.*s: it %s", STR_ARG(verdict_name(line.verdict)), finding->reason);
    if (line.verdict != VERDICT_PASS && table->tally.verdicts[line.verdict] < SUMMARY_FINDINGS_MAX)
        summary_add_finding(&table->open->env->summary, table->open->unit->id, table->count, line.verdict,
                            paired->tensor->label, arena_printf(&table->texts, "it %s", line.reason));
    tally_count(&table->tally, line.verdict, line.notes);
    columns_add_line(&table->columns, &table->rows, &table->encoder, &line, STR(""));
    table->count++;
    arena_reset(&table->texts);
}

/* A golden tensor that meets something is in that one's rows. */
static size_t count_rows(const struct paired_tensor *paired, enum side side)
{
    size_t count = 0;

    for (const struct tensor_link *link = paired->links; link; link = link->next[side])
        count++;
    return side == SIDE_TARGET ? MAX(count, 1) : !count && !paired->namesake;
}

static bool write_rows(struct checkpoint_table *table, struct error *err)
{
    const struct content_pairing *content = table->judged->content;
    struct sheet_rows header = {.format = table->rows.format};
    size_t count = 0;

    for (enum side side = 0; side < SIDE_COUNT; side++)
        EACH_TENSOR (paired, content, side)
            count += count_rows(paired, side);
    columns_add_header(&table->columns, &header);
    struct table_file *file = table_file_create(
        table->open->env->staging, unit_file_prefix(table->open->arena, table->open->unit, "compare_result"), &header,
        count, err);
    bool ok = file != NULL;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        EACH_TENSOR (paired, content, side) {
            const struct tensor_link *link = paired->links;

            for (size_t left = ok ? count_rows(paired, side) : 0; left > 0;
                 left--, link = link ? link->next[side] : NULL)
                add_row(table, paired, side, link);
            if (ok && table->rows.cells.len >= PAIR_FLUSH_SIZE) {
                ok = table_file_append(file, &table->rows, err);
                sheet_rows_clear(&table->rows);
            }
        }
    }
    ok = ok && table_file_append(file, &table->rows, err) && table_file_finish(file, err);
    table_file_destroy(file);
    sheet_rows_free(&header);
    return ok;
}

bool checkpoint_table_write(const struct compare_job *job, const struct open_unit *open, struct error *err)
{
    struct judged_checkpoints judged = {0};
    struct checkpoint_table table = {&judged,
                                     open,
                                     {MODE_TENSOR, .highlight = job->options.highlight},
                                     .rows.format = job->options.xlsx ? SHEET_XLSX : SHEET_CSV};
    struct meter meter;

    meter_init(&meter, job->env->parallel);
    bool ok = checkpoints_judge(&judged, open, job->policy.mapping, &meter, true, err) && write_rows(&table, err);
    if (ok)
        summary_add_tally(&job->env->summary, &table.tally);
    line_encoder_free(&table.encoder);
    sheet_rows_free(&table.rows);
    arena_free(&table.texts);
    judged_checkpoints_fini(&judged);
    meter_fini(&meter);
    return ok;
}
