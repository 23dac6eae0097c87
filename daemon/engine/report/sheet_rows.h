/* sheet_rows.h - a batch of table rows, encoded for the file that they will go to.
 *
 * Encoding is most of the cost of a table, so workers each fill a batch of their own, and one of them
 * appends the batches in order (table_file.h, xlsx.h). Set `format` and leave the rest zero.
 */
#pragma once

#include "base/alloc.h"
#include "base/buffer.h"

enum sheet_format { SHEET_CSV, SHEET_XLSX };
enum row_style { ROW_PLAIN, ROW_HEADER, ROW_YELLOW, ROW_RED, ROW_STYLE_COUNT };

struct row_end {
    size_t offset;
    enum row_style style;
};

struct sheet_rows {
    enum sheet_format format;
    struct buffer cells; /* For CSV, the file's own bytes. A run of cells may be copied and added again. */
    VECTOR(struct row_end) ends;
};

void sheet_rows_clear(struct sheet_rows *rows);
void sheet_rows_free(struct sheet_rows *rows);

/* Any text. No spreadsheet will take it for a formula. Empty text is an empty cell. */
void sheet_add_text(struct sheet_rows *rows, struct str text);
/* NaN is "Nan". In CSV an infinity gets a leading space, or "-inf" would be a formula. */
void sheet_add_double(struct sheet_rows *rows, double number);
void sheet_add_percent(struct sheet_rows *rows, double number);
void sheet_add_int(struct sheet_rows *rows, int64_t number);
void sheet_add_bool(struct sheet_rows *rows, bool value);
/* Adds once more the cells from offset `start` on. */
void sheet_repeat_cells(struct sheet_rows *rows, size_t start);
/* A row has at least one cell. CSV has no styles. */
void sheet_end_row(struct sheet_rows *rows, enum row_style style);

/* The bytes of `count` rows, at least one, from row `first` on. */
struct str sheet_rows_slice(const struct sheet_rows *rows, size_t first, size_t count);

/* In a batch for xlsx, each cell is one of these, unaligned, and then `length` bytes of text. */
struct sheet_cell {
    enum { SHEET_TEXT, SHEET_NUMBER, SHEET_BOOL } kind;
    uint32_t length;
    double number;
};
