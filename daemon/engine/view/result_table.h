/* result_table.h - a result of compare, CSV or xlsx, in memory, with its rows filtered and sorted.
 *
 * Long cells are kept once, since most of a file is repeated stacks.
 */
#pragma once

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/map.h"

enum { TABLE_COLUMNS_MAX = 256, TABLE_ROWS_MAX = 1 << 24 };

enum row_filter { ROWS_ALL, ROWS_ERROR, ROWS_WARNING, ROWS_PASS, ROWS_UNMATCHED, ROW_FILTER_COUNT };

struct row_choice {
    struct str words; /* That the target's or the golden's name must have. */
    enum row_filter filter;
    size_t sort_column; /* SIZE_MAX for the file's order. */
    bool descending;
};

struct result_table {
    size_t column_count, row_count;
    struct str columns[TABLE_COLUMNS_MAX];
    size_t counts[ROW_FILTER_COUNT];
    VECTOR(uint32_t) chosen; /* The rows of the last choice, in its order. */

    struct row_choice choice;
    struct buffer chosen_words;
    bool has_choice;
    size_t result_column;
    VECTOR(const char *) cells;
    VECTOR(uint8_t) filters; /* For each row, BIT(filter) for those that take it. */
    struct buffer room;      /* For one cell. */
    struct map long_cells;
    struct arena arena;
};

struct result_table *result_table_load(const char *path, struct error *err);
void result_table_destroy(struct result_table *table);

static inline struct str result_table_cell(const struct result_table *table, size_t row, size_t column)
{
    return str_from(table->cells.items[row * table->column_count + column]);
}

/* Fills `chosen`, at no cost if the choice is the last one. Numbers sort by value, differences by size, NaN above all
 * numbers, and text comes last in both directions. */
void result_table_choose(struct result_table *table, const struct row_choice *choice);
