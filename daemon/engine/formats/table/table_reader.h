/* table_reader.h - the rows of a CSV file or an xlsx workbook, one at a time.
 *
 * Memory follows the longest row, plus a workbook's shared strings or all of a UTF-16 file. Errors name the
 * file and the line or row, also those of the sink.
 */
#pragma once

#include "base/error.h"
#include "base/str.h"

struct table_row {
    const struct str *cells; /* They last until the sink returns. A workbook's booleans read True and False. */
    size_t count;
    size_t sheet;        /* From 0. */
    char delimiter;      /* 0 in a workbook. */
    bool lacks_line_end; /* A text file stops in this row. */
    double progress;     /* About how much of the file has been read, from 0 to 1. */
};

/* False stops the reading. */
typedef bool table_row_sink(void *context, const struct table_row *row, struct error *err);

/* The delimiter (comma, semicolon, tab or bar) is the one next to `heading`, a name in the header line. */
bool csv_read(const char *path, struct str heading, table_row_sink *sink, void *context, struct error *err);

/* All worksheets, in the workbook's order. Rows without cells are left out. */
bool xlsx_read(const char *path, table_row_sink *sink, void *context, struct error *err);
