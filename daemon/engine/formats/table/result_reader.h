/* result_reader.h - the rows of a result of compare, CSV or xlsx, with its columns found by their headings.
 *
 * Titles above the header, sheets of notes and repeats of the header are passed over.
 */
#pragma once

#include "engine/formats/table/result_cell.h"
#include "engine/formats/table/table_reader.h"

enum result_column {
    RESULT_NAME,
    RESULT_VERDICT,
    RESULT_NOTE,
    RESULT_MESSAGES,
    RESULT_CHECKSUM,
    RESULT_MAX_DIFF,
    RESULT_NORM_ERROR,
    RESULT_COSINE,
    RESULT_SHAPE,
    RESULT_DTYPE,
    RESULT_MAX,
    RESULT_NORM,
    RESULT_GOLDEN_SHAPE,
    RESULT_GOLDEN_DTYPE,
    RESULT_GOLDEN_MAX,
    RESULT_GOLDEN_NORM,
    RESULT_COLUMN_COUNT
};

#define NO_COLUMN SIZE_MAX

struct result_row {
    struct table_row line;
    bool is_header;                                    /* The file's first, or that of a further sheet. */
    size_t header_count, columns[RESULT_COLUMN_COUNT]; /* Of the last header. NO_COLUMN where it lacks one. */
};

typedef bool result_row_sink(void *context, const struct result_row *row, struct error *err);

/* The path's ending tells a workbook. Errors name the file and the line, also those of the sink. */
bool result_read(const char *path, result_row_sink *sink, void *context, struct error *err);

/* The first cell that is this heading, or NO_COLUMN. */
size_t result_find_column(const struct result_row *header, struct str heading);
/* Trimmed, and empty if the row has no such cell. */
struct str result_cell_at(const struct result_row *row, size_t column);

static inline struct str result_cell(const struct result_row *row, enum result_column column)
{
    return result_cell_at(row, row->columns[column]);
}

/* As value_lacks_statistics(), of either side. */
bool result_lacks_statistics(const struct result_row *row);
/* Whether a CSV line has lost its end. The reader needs `needed` cells, and `is_wanted` if it knows the row's name. */
bool result_is_cut_short(const struct result_row *row, size_t needed, bool is_wanted);
