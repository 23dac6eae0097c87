#include "engine/merge_result/rank_result.h"

#include <stdlib.h>

#include "engine/formats/table/result_reader.h"

struct gatherer {
    struct rank_result *result;
    struct arena *arena;
    const struct merge_config *config;
    struct buffer text;
    needle_hits apis;
    struct job_env *env;
    struct rank_files files;
    size_t unit, part;
    double progress; /* As last reported. */

    bool has_lost_cell; /* Of the file in hand. */
    size_t metric_columns[MERGE_METRICS_MAX];
    size_t needed; /* A row with fewer cells is cut short. */
};

static size_t need_column(struct gatherer *gatherer, size_t column)
{
    if (column != NO_COLUMN)
        gatherer->needed = MAX(gatherer->needed, column + 1);
    return column;
}

static bool read_header(struct gatherer *gatherer, const struct result_row *row, struct error *err)
{
    struct rank_result *result = gatherer->result;
    enum dump_mode mode = row->columns[RESULT_COSINE] != NO_COLUMN ? MODE_TENSOR : MODE_STATISTICS;

    if (row->columns[RESULT_CHECKSUM] != NO_COLUMN)
        return error_set(err, "this result compares checksums, which have no metrics to merge");
    if (mode == MODE_STATISTICS && row->columns[RESULT_MAX_DIFF] == NO_COLUMN)
        return error_set(err, "the header has neither \"Max diff\" nor \"Cosine\"");
    if (result->metrics.count && mode != result->mode)
        return error_set(err, "this header has other metrics than the first");
    result->mode = mode;
    if (!merge_config_metrics(gatherer->config, mode, &result->metrics, err))
        return false;
    gatherer->needed = row->columns[RESULT_NAME] + 1;
    need_column(gatherer, row->columns[RESULT_MAX]);
    need_column(gatherer, row->columns[RESULT_GOLDEN_MAX]);
    for (size_t i = 0; i < result->metrics.count; i++) {
        gatherer->metric_columns[i] = need_column(gatherer, result_find_column(row, result->metrics.names[i]));
        result->lacks_metric[i] |= gatherer->metric_columns[i] == NO_COLUMN;
        if (result->lacks_metric[i] && gatherer->config->compare_index.count)
            return error_set(err, "the header lacks \"%.*s\"", STR_ARG(result->metrics.names[i]));
    }
    return true;
}

static struct str value_at(struct gatherer *gatherer, const struct result_row *row, size_t column)
{
    struct str text = result_cell_at(row, column);

    if (!gatherer->has_lost_cell && cell_is_lost(text)) {
        gatherer->has_lost_cell = true;
        env_warn(gatherer->env,
                 "%s: the row of %.*s is the first in which a spreadsheet has replaced a value, by \"%.*s\"; "
                 "merge the table as compare wrote it",
                 gatherer->files.parts[gatherer->part].path, STR_ARG(result_cell(row, RESULT_NAME)), STR_ARG(text));
    }
    return text;
}

static bool add_metric(struct gatherer *gatherer, const struct result_row *row, size_t metric, struct error *err)
{
    struct buffer *out = &gatherer->text;
    struct str text = value_at(gatherer, row, gatherer->metric_columns[metric]);
    char delimiter = row->line.delimiter;
    bool is_percentage = gatherer->result->mode == MODE_STATISTICS &&
                         str_ends_with(gatherer->result->metrics.names[metric], STR("RelativeErr"));
    /* Two absent statistics have a difference of 0, which would pass for agreement. */
    bool is_void = cell_is(text, STR("0")) && notes_named_in(result_cell(row, RESULT_NOTE)) & BIT(NOTE_NO_VALUES);

    if (!is_void && !cell_is(text, STR("N/A")) && !cell_is(text, STR("unsupported")) && !cell_is(text, STR("Nan")))
        return cell_add_value(out, text, delimiter, is_percentage, err);
    /* Where there is no metric, the values themselves tell most: a process group shows its ranks. */
    buffer_add(out, STR("NPU:"));
    if (!cell_add_statistic(out, value_at(gatherer, row, row->columns[RESULT_MAX]), delimiter, err))
        return false;
    buffer_add(out, STR("  Bench:"));
    return cell_add_statistic(out, value_at(gatherer, row, row->columns[RESULT_GOLDEN_MAX]), delimiter, err);
}

bool merged_rows_fit(size_t count, struct error *err)
{
    return count <= MERGED_ROWS_MAX ||
           error_set(err, "more than the limit of %d rows are chosen; choose fewer under \"api\"", MERGED_ROWS_MAX);
}

static bool keep_row(struct gatherer *gatherer, const struct result_row *row, struct error *err)
{
    struct rank_result *result = gatherer->result;
    bool added;

    gatherer->text.len = 0;
    if (!cell_add_plain(&gatherer->text, result_cell(row, RESULT_NAME), row->line.delimiter, err))
        return false;
    struct map_entry *entry = map_put_copy(&result->rows, buffer_str(&gatherer->text), &added);
    if (!added)
        return true;
    struct str *cells = entry->pointer = ARENA_ARRAY(gatherer->arena, struct str, result->metrics.count);
    for (size_t i = 0; i < result->metrics.count; i++) {
        gatherer->text.len = 0;
        if (!add_metric(gatherer, row, i, err))
            return error_prefix(err, "%.*s", STR_ARG(result->metrics.names[i]));
        cells[i] = arena_str(gatherer->arena, buffer_str(&gatherer->text));
    }
    return merged_rows_fit(result->rows.count, err);
}

static bool take_row(void *context, const struct result_row *row, struct error *err)
{
    struct gatherer *gatherer = context;

    if (row->line.progress != gatherer->progress) {
        gatherer->progress = row->line.progress;
        env_progress(gatherer->env, gatherer->unit, "read",
                     0.99 * ((double)gatherer->part + gatherer->progress) / (double)gatherer->files.count);
    }
    if (row->is_header)
        return read_header(gatherer, row, err);
    needles_find(gatherer->config->api_finder, result_cell(row, RESULT_NAME), &gatherer->apis);
    for (size_t i = 0; i < gatherer->apis.count; i++)
        gatherer->result->has_api[gatherer->apis.items[i]] = true;
    bool is_wanted = gatherer->apis.count > 0;
    if (result_is_cut_short(row, gatherer->needed, is_wanted))
        return error_set(err, "the line ends in its cell %zu, and the header has more; is the file cut off?",
                         row->line.count);
    return !is_wanted || keep_row(gatherer, row, err);
}

bool rank_result_read(struct rank_result *result, struct arena *arena, const struct merge_config *config,
                      struct rank_files files, struct job_env *env, size_t unit, struct error *err)
{
    struct gatherer gatherer = {
        .result = result, .arena = arena, .config = config, .env = env, .unit = unit, .files = files};
    bool ok = true;

    *result = (struct rank_result){.has_api = ARENA_ARRAY(arena, bool, config->api_count)};
    map_init(&result->rows, arena, 0);
    for (; ok && gatherer.part < files.count; gatherer.part++) {
        gatherer.has_lost_cell = false;
        ok = result_read(files.parts[gatherer.part].path, take_row, &gatherer, err);
    }
    buffer_free(&gatherer.text);
    free(gatherer.apis.items);
    return ok;
}
