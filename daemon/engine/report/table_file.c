#include "engine/report/table_file.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/report/xlsx.h"

enum { CSV_PART_LINES = 1000000, XLSX_SHEET_LINES = 1048500 };

struct table_file {
    struct staging *staging;
    char *prefix;
    const struct sheet_rows *header;
    bool is_split, finished;
    size_t lines_per_part, parts_started, room; /* `room` is what the current part can still take. */
    struct xlsx *xlsx;
    VECTOR(struct staged_file *) files;
};

static struct staged_file *current_file(const struct table_file *table)
{
    return table->files.items[table->files.count - 1];
}

static bool write_rows(struct table_file *table, const struct sheet_rows *rows, size_t first, size_t count,
                       struct error *err)
{
    if (table->xlsx)
        return xlsx_append(table->xlsx, rows, first, count, err);
    return staged_file_write(current_file(table), sheet_rows_slice(rows, first, count), err);
}

static bool add_file(struct table_file *table, const char *suffix, struct error *err)
{
    if (table->files.count && !staged_file_finish(current_file(table), err))
        return false;
    VECTOR_PUSH(table->files, staged_file_create(table->staging, table->prefix, STAMP_SECONDS, suffix, err));
    return current_file(table) != NULL;
}

static bool start_part(struct table_file *table, struct error *err)
{
    char sheet[48] = "Sheet1", suffix[48] = ".csv";

    if (table->is_split) {
        snprintf(sheet, sizeof sheet, "part_%zu", table->parts_started);
        snprintf(suffix, sizeof suffix, "_part_%zu.csv", table->parts_started + 1);
    }
    if (!(table->xlsx ? xlsx_add_sheet(table->xlsx, sheet, err) : add_file(table, suffix, err)))
        return false;
    table->parts_started++;
    table->room = table->lines_per_part;
    return write_rows(table, table->header, 0, 1, err);
}

struct table_file *table_file_create(struct staging *staging, const char *prefix, const struct sheet_rows *header,
                                     size_t line_count, struct error *err)
{
    struct table_file *table = xmalloc(sizeof *table);

    *table = (struct table_file){staging, xstrdup(prefix), header, .is_split = line_count > CSV_PART_LINES,
                                 .lines_per_part = CSV_PART_LINES};
    if (header->format == SHEET_XLSX) {
        size_t sheets = (line_count + XLSX_SHEET_LINES - 1) / XLSX_SHEET_LINES;
        table->is_split = line_count >= XLSX_SHEET_LINES;
        table->lines_per_part = sheets > 1 ? (line_count + sheets - 1) / sheets : XLSX_SHEET_LINES;
        table->xlsx = add_file(table, ".xlsx", err) ? xlsx_create(staging, current_file(table), err) : NULL;
    }
    if ((header->format == SHEET_CSV || table->xlsx) && start_part(table, err))
        return table;
    table_file_destroy(table);
    return NULL;
}

void table_file_destroy(struct table_file *table)
{
    if (!table)
        return;
    for (size_t i = 0; !table->finished && i < table->files.count; i++)
        staged_file_discard(table->files.items[i]);
    xlsx_destroy(table->xlsx);
    free(table->files.items);
    free(table->prefix);
    free(table);
}

bool table_file_append(struct table_file *table, const struct sheet_rows *rows, struct error *err)
{
    for (size_t done = 0; done < rows->ends.count;) {
        if (table->room == 0 && !start_part(table, err))
            return false;
        size_t count = MIN(table->room, rows->ends.count - done);
        if (!write_rows(table, rows, done, count, err))
            return false;
        done += count;
        table->room -= count;
    }
    return true;
}

bool table_file_finish(struct table_file *table, struct error *err)
{
    table->finished = table->xlsx ? xlsx_finish(table->xlsx, err) : staged_file_finish(current_file(table), err);
    return table->finished;
}
