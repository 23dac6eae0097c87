#include "engine/merge_result/rank_result.h"

#include <stdlib.h>

#include "engine/merge_result/result_cell.h"
#include "engine/merge_result/table_reader.h"

#define NAME_HEADING STR("NPU Name")
#define NO_COLUMN SIZE_MAX

struct columns {
    size_t name, target_max, golden_max, note, metrics[MERGE_METRICS_MAX];
    size_t needed; /* A row with fewer cells is cut short. */
    size_t count;
};

struct gatherer {
    struct rank_result *result;
    struct arena *arena;
    const struct merge_config *config;
    struct buffer text;
    needle_hits apis;
    struct job_env *env;
    struct rank_files files;
    size_t unit, part;

    bool knows_mode;
    bool has_header, has_lost_cell; /* Of the file in hand. */
    size_t header_sheet;
    struct columns columns;
};

static size_t find_column(const struct table_row *row, struct str heading)
{
    for (size_t i = 0; i < row->count; i++)
        if (cell_is(row->cells[i], heading))
            return i;
    return NO_COLUMN;
}

static size_t need_column(struct columns *columns, const struct table_row *row, struct str heading)
{
    size_t column = find_column(row, heading);

    if (column != NO_COLUMN)
        columns->needed = MAX(columns->needed, column + 1);
    return column;
}

static bool read_mode(struct gatherer *gatherer, const struct table_row *row, struct error *err)
{
    struct rank_result *result = gatherer->result;
    bool has_cosine = find_column(row, STR("Cosine")) != NO_COLUMN;
    enum dump_mode mode = has_cosine ? MODE_TENSOR : MODE_STATISTICS;

    if (find_column(row, STR("NPU MD5")) != NO_COLUMN)
        return error_set(err, "this result compares checksums, which have no metrics to merge");
    if (!has_cosine && find_column(row, STR("Max diff")) == NO_COLUMN)
        return error_set(err, "the header has neither \"Max diff\" nor \"Cosine\"");
    if (gatherer->knows_mode)
        return mode == result->mode || error_set(err, "this header has other metrics than the first");
    gatherer->knows_mode = true;
    result->mode = mode;
    return merge_config_metrics(gatherer->config, mode, &result->metrics, err);
}

static bool read_header(struct gatherer *gatherer, const struct table_row *row, struct error *err)
{
    struct rank_result *result = gatherer->result;
    struct columns *columns = &gatherer->columns;

    if (!read_mode(gatherer, row, err))
        return false;
    gatherer->has_header = true;
    gatherer->header_sheet = row->sheet;
    columns->needed = 0;
    columns->count = row->count;
    columns->name = need_column(columns, row, NAME_HEADING);
    columns->target_max = need_column(columns, row, STR("NPU max"));
    columns->golden_max = need_column(columns, row, STR("Bench max"));
    columns->note = find_column(row, STR("Note"));
    for (size_t i = 0; i < result->metrics.count; i++) {
        columns->metrics[i] = need_column(columns, row, result->metrics.names[i]);
        result->lacks_metric[i] |= columns->metrics[i] == NO_COLUMN;
        if (result->lacks_metric[i] && gatherer->config->compare_index.count)
            return error_set(err, "the header lacks \"%.*s\"", STR_ARG(result->metrics.names[i]));
    }
    return true;
}

static struct str cell_at(const struct table_row *row, size_t column)
{
    return column < row->count ? row->cells[column] : STR("");
}

static struct str value_at(struct gatherer *gatherer, const struct table_row *row, size_t column)
{
    struct str text = cell_at(row, column);

    if (!gatherer->has_lost_cell && cell_is_lost(text)) {
        gatherer->has_lost_cell = true;
        env_warn(gatherer->env,
                 "%s: the row of %.*s is the first in which a spreadsheet has replaced a value, by \"%.*s\"; "
                 "merge the table as compare wrote it",
                 gatherer->files.parts[gatherer->part].path, STR_ARG(cell_at(row, gatherer->columns.name)),
                 STR_ARG(text));
    }
    return text;
}

static bool add_metric(struct gatherer *gatherer, const struct table_row *row, size_t metric, struct error *err)
{
    const struct columns *columns = &gatherer->columns;
    struct buffer *out = &gatherer->text;
    struct str text = value_at(gatherer, row, columns->metrics[metric]);
    bool is_percentage = gatherer->result->mode == MODE_STATISTICS &&
                         str_ends_with(gatherer->result->metrics.names[metric], STR("RelativeErr"));
    /* Two absent statistics have a difference of 0, which would pass for agreement. */
    bool is_void = cell_is(text, STR("0")) && notes_named_in(cell_at(row, columns->note)) & BIT(NOTE_NO_VALUES);

    if (!is_void && !cell_is(text, STR("N/A")) && !cell_is(text, STR("unsupported")) && !cell_is(text, STR("Nan")))
        return cell_add_value(out, text, row->delimiter, is_percentage, err);
    /* Where there is no metric, the values themselves tell most: a process group shows its ranks. */
    buffer_add(out, STR("NPU:"));
    if (!cell_add_statistic(out, value_at(gatherer, row, columns->target_max), row->delimiter, err))
        return false;
    buffer_add(out, STR("  Bench:"));
    return cell_add_statistic(out, value_at(gatherer, row, columns->golden_max), row->delimiter, err);
}

bool merged_rows_fit(size_t count, struct error *err)
{
    return count <= MERGED_ROWS_MAX ||
           error_set(err, "more than the limit of %d rows are chosen; choose fewer under \"api\"", MERGED_ROWS_MAX);
}

static bool keep_row(struct gatherer *gatherer, const struct table_row *row, struct error *err)
{
    struct rank_result *result = gatherer->result;
    bool added;

    gatherer->text.len = 0;
    if (!cell_add_plain(&gatherer->text, row->cells[gatherer->columns.name], row->delimiter, err))
        return false;
    struct map_entry *entry = map_put_copy(&result->rows, buffer_str(&gatherer->text), &added);
    if (!added)
        return true;
    struct str *cells = entry->pointer = ARENA_ARRAY(gatherer->arena, struct str, result->metrics.count);
    VECTOR_PUSH(result->names, entry->key);
    for (size_t i = 0; i < result->metrics.count; i++) {
        gatherer->text.len = 0;
        if (!add_metric(gatherer, row, i, err))
            return error_prefix(err, "%.*s", STR_ARG(result->metrics.names[i]));
        cells[i] = arena_str(gatherer->arena, buffer_str(&gatherer->text));
    }
    return merged_rows_fit(result->names.count, err);
}

/* A workbook leaves out empty cells, and its container tells when it is cut off. A footer is short too, but names no
 * row. A line may have lost the empty cell at its end and no more. */
static bool is_cut_short(const struct columns *columns, const struct table_row *row, struct str name, bool is_wanted)
{
    size_t parts = str_segment_count(name);

    if (row->lacks_line_end && row->count + 1 < columns->count &&
        (parts > 3 || (parts > 1 && !str_contains(name, STR(" ")))))
        return true;
    return row->delimiter && row->count < columns->needed && (is_wanted || (row->count > 1 && parts > 3));
}

static bool take_row(void *context, const struct table_row *row, struct error *err)
{
    struct gatherer *gatherer = context;

    /* Titles above the header and sheets of notes hold no results. */
    if (!gatherer->has_header || row->sheet != gatherer->header_sheet)
        return find_column(row, NAME_HEADING) == NO_COLUMN || read_header(gatherer, row, err);

    struct str name = cell_at(row, gatherer->columns.name);
    needles_find(gatherer->config->api_finder, name, &gatherer->apis);
    for (size_t i = 0; i < gatherer->apis.count; i++)
        gatherer->result->has_api[gatherer->apis.items[i]] = true;
    bool is_wanted = gatherer->apis.count > 0;
    if (is_cut_short(&gatherer->columns, row, name, is_wanted))
        return error_set(err, "the line ends in its cell %zu, and the header has more; is the file cut off?",
                         row->count);
    return !is_wanted || keep_row(gatherer, row, err);
}

static void report_progress(void *context, double fraction)
{
    const struct gatherer *gatherer = context;

    env_progress(gatherer->env, gatherer->unit, "read",
                 0.99 * ((double)gatherer->part + fraction) / (double)gatherer->files.count);
}

bool rank_result_read(struct rank_result *result, struct arena *arena, const struct merge_config *config,
                      struct rank_files files, struct job_env *env, size_t unit, struct error *err)
{
    struct gatherer gatherer = {
        .result = result, .arena = arena, .config = config, .env = env, .unit = unit, .files = files};
    struct table_sink sink = {take_row, report_progress, &gatherer};
    bool ok = true;

    *result = (struct rank_result){.has_api = ARENA_ARRAY(arena, bool, config->api_count)};
    map_init(&result->rows, arena, 0);
    for (; ok && gatherer.part < files.count; gatherer.part++) {
        const struct result_file *file = &files.parts[gatherer.part];

        gatherer.has_header = gatherer.has_lost_cell = false;
        ok = file->is_xlsx ? xlsx_read(file->path, &sink, err) : csv_read(file->path, NAME_HEADING, &sink, err);
        if (ok && !gatherer.has_header)
            ok = error_set(err, "%s: not a result of compare: no line has the heading \"NPU Name\"", file->path);
    }
    buffer_free(&gatherer.text);
    free(gatherer.apis.items);
    return ok;
}

void rank_result_fini(struct rank_result *result)
{
    free(result->names.items);
}
