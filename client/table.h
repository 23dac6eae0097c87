/* table.h - text in columns that are as wide as their cells. */
#pragma once

#include "base/alloc.h"
#include "client/output.h"

struct text_cell {
    char *text;
    enum tone tone;
};

/* Its first row is the header. A column with nothing below that is left out. */
struct text_table {
    const char *alignments; /* '<' or '>' for each column. */
    VECTOR(struct text_cell) cells;
};

struct text_table table_with(const char *alignments, const char *const *titles);
/* Prints it, and releases it. */
void table_print(struct text_table *table);

/* Cells come row by row. The first function takes the text, which is on the heap, and the second copies it. */
void table_add(struct text_table *table, char *text);
void table_add_toned(struct text_table *table, enum tone tone, const char *text);
#define TABLE_ADD(table, ...) table_add(table, xasprintf(__VA_ARGS__))
#define TABLE_ADD_IF(table, exists, ...) table_add(table, (exists) ? xasprintf(__VA_ARGS__) : xstrdup(""))
