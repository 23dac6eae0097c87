#include "engine/formats/table/result_files.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "base/path.h"
#include "base/scan.h"

#define NAME_FORM "compare_result_rank<R>_<timestamp>.csv or .xlsx"

/* Takes `prefix` and the number after it off the front of the name. */
static bool take_number(struct str *name, struct str prefix, uint64_t *number)
{
    struct str rest = *name;

    if (!scan_prefix(&rest, prefix) || !str_to_u64(scan_digits(&rest), number))
        return false;
    *name = rest;
    return true;
}

/* compare_result_rank<R>[-rank<R>]_<timestamp>[_part_<n>].<csv or xlsx> */
static bool parse_name(const char *text, struct result_file *file)
{
    struct str name = str_from(text);
    uint64_t rank, golden_rank;

    *file = (struct result_file){0};
    if (!take_number(&name, STR("compare_result_rank"), &rank) || rank > INT64_MAX)
        return false;
    file->rank = (int64_t)rank;
    take_number(&name, STR("-rank"), &golden_rank);
    bool has_stamp = take_number(&name, STR("_"), &file->stamp);
    take_number(&name, STR("_part_"), &file->part);
    file->is_xlsx = strcasecmp(name.data, ".xlsx") == 0;
    file->is_misnamed = !has_stamp || !(file->is_xlsx || strcasecmp(name.data, ".csv") == 0);
    return strcasecmp(name.data, ".json") != 0; /* Those are of -da. */
}

/* By rank, with the table to take first. */
static int compare_files(const void *left, const void *right)
{
    const struct result_file *a = left, *b = right;
    const int orders[] = {COMPARE(a->rank, b->rank), a->is_misnamed - b->is_misnamed, COMPARE(b->stamp, a->stamp),
                          b->is_xlsx - a->is_xlsx, COMPARE(a->part, b->part)};

    for (size_t i = 0; i < ARRAY_LEN(orders); i++)
        if (orders[i])
            return orders[i];
    return strcmp(a->path, b->path);
}

static struct result_file *list_files(struct arena *arena, const char *folder, size_t *count, struct error *err)
{
    struct dirent **entries;
    int listed = scandir(folder, &entries, NULL, NULL);

    if (listed < 0) {
        error_errno(err, "%s", folder);
        return NULL;
    }
    struct result_file *files = ARENA_ARRAY(arena, struct result_file, (size_t)listed);
    for (int i = 0; i < listed; i++) {
        if (parse_name(entries[i]->d_name, &files[*count]))
            files[(*count)++].path = path_join(arena, folder, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    qsort(files, *count, sizeof *files, compare_files);
    return files;
}

/* Takes the first table among one rank's files. */
static bool take_table(const struct result_file *files, size_t count, struct rank_files *table, struct error *err)
{
    *table = (struct rank_files){files, files->part ? 0 : 1};
    for (size_t i = 0; files->part && i < count && files[i].stamp == files->stamp && files[i].is_xlsx == files->is_xlsx;
         i++)
        if (files[i].part != ++table->count)
            return error_set(err, "%s: part %zu of this table is missing", files[i].path, table->count);
    return true;
}

const struct rank_files *result_files_find(struct arena *arena, const char *folder, struct job_env *env, size_t *count,
                                           struct error *err)
{
    size_t file_count = 0, passed_over = 0;
    const struct result_file *files = list_files(arena, folder, &file_count, err);
    struct rank_files *ranks = ARENA_ARRAY(arena, struct rank_files, file_count);

    if (!files)
        return NULL;
    *count = 0;
    for (size_t start = 0, end; start < file_count; start = end) {
        size_t named = 0;

        for (end = start; end < file_count && files[end].rank == files[start].rank; end++)
            named += !files[end].is_misnamed;
        if (!named) {
            env_warn(env, "%s: rank %" PRId64 " is left out; save this as " NAME_FORM, files[start].path,
                     files[start].rank);
            continue;
        }
        if (!take_table(files + start, named, &ranks[*count], err))
            return NULL;
        passed_over += ranks[(*count)++].count < named;
    }
    if (*count < 2) {
        error_set(
            err,
            "%s: merging needs the results of at least two ranks, and this folder has %zu; they are named " NAME_FORM
            "%s",
            folder, *count, *count ? "" : ". Those of a whole run are in its step<N> folders: name one");
        return NULL;
    }
    if (passed_over)
        env_warn(env, "%s: %zu of %zu ranks have more than one result, and the newest of each is taken", folder,
                 passed_over, *count);
    return ranks;
}
