/* The ranks' tables are read side by side. Only the chosen cells stay in memory, so it follows the workbook's size. */
#include "engine/merge_result/merge_result.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/first_error.h"
#include "base/scan.h"
#include "engine/merge_result/rank_result.h"
#include "engine/report/xlsx.h"

enum { RANKS_NAMED_MAX = 8 };

struct result_merge {
    struct job_env *env;
    struct merge_config config;
    const struct rank_files *files;
    struct rank_result *results;
    size_t rank_count;
    struct arena *arenas; /* By worker. */
    struct first_error failure;
    struct map_entry *names; /* Of the rows of all ranks, sorted. */
    size_t name_count;
};

static void read_rank(void *context, size_t rank, unsigned worker)
{
    struct result_merge *merge = context;
    struct error err;
    bool ok = rank_result_read(&merge->results[rank], &merge->arenas[worker], &merge->config, merge->files[rank],
                               merge->env, rank, &err);

    if (!ok)
        first_error_offer(&merge->failure, rank, &err);
    env_progress(merge->env, rank, ok ? "done" : "failed", 1);
}

static bool read_ranks(struct result_merge *merge, struct arena *arena, struct error *err)
{
    struct unit_id *units = ARENA_ARRAY(arena, struct unit_id, merge->rank_count);

    if (merge->rank_count > MERGED_RANKS_MAX)
        return error_set(err, "there are results of %zu ranks, and the limit is %d", merge->rank_count,
                         MERGED_RANKS_MAX);
    for (size_t i = 0; i < merge->rank_count; i++)
        units[i] = (struct unit_id){UNIT_UNKNOWN, merge->files[i].parts->rank};
    env_declare_units(merge->env, units, merge->rank_count);
    merge->failure = FIRST_ERROR(err);
    parallel_for(merge->env->parallel, merge->rank_count, read_rank, merge);
    if (merge->failure.count > 1)
        return error_set(err, "%s (and %zu more of the %zu results cannot be merged)",
                         arena_str(arena, str_from(err->text)).data, merge->failure.count - 1, merge->rank_count);
    if (merge->failure.count)
        return false;
    for (size_t i = 1; i < merge->rank_count; i++)
        if (merge->results[i].mode != merge->results->mode)
            return error_set(err, "one of %s and %s compares tensors and the other statistics",
                             merge->files->parts->path, merge->files[i].parts->path);
    return true;
}

/* Warns once for all the ranks that lack `what`. */
static void warn_of_gap(const struct result_merge *merge, bool is_metric, size_t index, struct str what)
{
    struct buffer ranks = {0};
    size_t count = 0;

    for (size_t i = 0; i < merge->rank_count; i++) {
        bool lacks = is_metric ? merge->results[i].lacks_metric[index] : !merge->results[i].has_api[index];

        if (lacks && count++ < RANKS_NAMED_MAX)
            buffer_printf(&ranks, "%srank%" PRId64, ranks.len ? ", " : "", merge->files[i].parts->rank);
    }
    if (count > RANKS_NAMED_MAX)
        buffer_printf(&ranks, " and %zu more", count - RANKS_NAMED_MAX);
    if (count)
        env_warn(merge->env, "no %s \"%.*s\" in the result of %s", is_metric ? "column" : "row of", STR_ARG(what),
                 count == merge->rank_count ? "any rank" : buffer_cstr(&ranks));
    buffer_free(&ranks);
}

static int compare_names(const void *a, const void *b)
{
    return str_compare(((const struct map_entry *)a)->key, ((const struct map_entry *)b)->key);
}

static bool collect_names(struct result_merge *merge, struct arena *arena, struct error *err)
{
    const struct merge_metrics *metrics = &merge->results->metrics;
    struct map seen;

    for (size_t i = 0; i < merge->config.api_count; i++)
        warn_of_gap(merge, false, i, str_slice(merge->config.apis[i], 0, merge->config.apis[i].len - 1));
    for (size_t i = 0; i < metrics->count; i++)
        warn_of_gap(merge, true, i, metrics->names[i]);
    map_init(&seen, arena, merge->results->rows.count);
    for (const struct rank_result *result = merge->results; result < merge->results + merge->rank_count; result++)
        for (size_t i = 0; i < result->rows.count; i++)
            map_put(&seen, result->rows.entries[i].key, NULL);
    merge->names = seen.entries;
    merge->name_count = seen.count;
    qsort(merge->names, seen.count, sizeof *merge->names, compare_names);
    return merged_rows_fit(seen.count, err);
}

static void add_cell(struct sheet_rows *rows, struct str text)
{
    double number;

    if (scan_number(text, &number))
        sheet_add_double(rows, number);
    else if (str_equal(text, STR("True")) || str_equal(text, STR("False")))
        sheet_add_bool(rows, text.data[0] == 'T');
    else
        sheet_add_text(rows, text);
}

static bool write_sheet(const struct result_merge *merge, struct xlsx *book, size_t metric, struct arena *arena,
                        struct error *err)
{
    const struct merge_metrics *metrics = &merge->results->metrics;
    struct sheet_rows rows = {.format = SHEET_XLSX};

    sheet_add_text(&rows, STR("NPU Name"));
    for (size_t rank = 0; rank < merge->rank_count; rank++)
        sheet_add_text(&rows, arena_printf(arena, "rank%" PRId64, merge->files[rank].parts->rank));
    sheet_end_row(&rows, ROW_HEADER);
    bool ok =
        xlsx_add_sheet(book, arena_str(arena, metrics->names[metric]).data, err) && xlsx_append(book, &rows, 0, 1, err);
    for (size_t i = 0; ok && i < merge->name_count; i++) {
        sheet_rows_clear(&rows);
        sheet_add_text(&rows, merge->names[i].key);
        for (size_t rank = 0; rank < merge->rank_count; rank++) {
            const struct str *cells = map_get(&merge->results[rank].rows, merge->names[i].key);
            add_cell(&rows, cells ? cells[metric] : STR(""));
        }
        sheet_end_row(&rows, ROW_PLAIN);
        ok = xlsx_append(book, &rows, 0, 1, err);
        env_progress(merge->env, LAST_PASS, "write",
                     0.8 * ((double)metric + (double)i / (double)merge->name_count) / (double)metrics->count);
    }
    sheet_rows_free(&rows);
    return ok;
}

static bool write_workbook(const struct result_merge *merge, struct arena *arena, struct error *err)
{
    size_t sheet_count = merge->results->metrics.count;
    struct staged_file *file =
        staged_file_create(merge->env->staging, "multi_ranks_compare_merge_", STAMP_SECONDS, ".xlsx", err);
    struct xlsx *book = file ? xlsx_create(merge->env->staging, file, err) : NULL;
    bool ok = book != NULL;

    for (size_t metric = 0; ok && metric < sheet_count; metric++)
        ok = write_sheet(merge, book, metric, arena, err);
    ok = ok && xlsx_finish(book, err);
    xlsx_destroy(book);
    if (!ok || !staging_publish(merge->env->staging, err))
        return false;
    env_progress(merge->env, LAST_PASS, "write", 1);
    summary_remark(&merge->env->summary, "Merged %zu row%s of %zu ranks into %zu sheet%s.", merge->name_count,
                   merge->name_count == 1 ? "" : "s", merge->rank_count, sheet_count, sheet_count == 1 ? "" : "s");
    return true;
}

bool merge_result_run(const struct merge_result_options *options, struct job_env *env, struct error *err)
{
    unsigned workers = parallel_workers(env->parallel);
    struct arena arena = {0};
    struct result_merge merge = {.env = env, .arenas = ARENA_ARRAY(&arena, struct arena, workers)};
    bool ok = merge_config_load(&merge.config, &arena, options->config, env, err);

    merge.files = ok ? result_files_find(&arena, options->input, env, &merge.rank_count, err) : NULL;
    merge.results = ARENA_ARRAY(&arena, struct rank_result, merge.rank_count);
    ok = merge.files && env_open_output(env, options->output, 0666, err) && read_ranks(&merge, &arena, err) &&
         collect_names(&merge, &arena, err) && write_workbook(&merge, &arena, err);

    for (unsigned i = 0; i < workers; i++)
        arena_free(&merge.arenas[i]);
    arena_free(&arena);
    return ok;
}
