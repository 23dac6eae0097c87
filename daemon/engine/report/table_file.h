/* table_file.h - a table as CSV or xlsx, split into parts or sheets where a spreadsheet could not open it. */
#pragma once

#include "base/staging.h"
#include "engine/report/sheet_rows.h"

struct table_file;

/* The file will be named <prefix><timestamp>.csv or .xlsx. `header` is one row, decides the format and
 * must outlive the table. `line_count` is the number of rows that will follow. */
struct table_file *table_file_create(struct staging *staging, const char *prefix, const struct sheet_rows *header,
                                     size_t line_count, struct error *err);
/* Discards every part unless the table was finished. Takes NULL. */
void table_file_destroy(struct table_file *table);

bool table_file_append(struct table_file *table, const struct sheet_rows *rows, struct error *err);
bool table_file_finish(struct table_file *table, struct error *err);
