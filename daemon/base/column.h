/* column.h - a column of SQLite's current row as bytes. */
#pragma once

#include <sqlite3.h>

#include "base/str.h"

/* Empty for NULL. It lasts until the statement's next step. */
static inline struct str column_str(sqlite3_stmt *row, int column)
{
    const char *data = sqlite3_column_blob(row, column); /* Before the size, which a conversion may change. */

    return (struct str){data, data ? (size_t)sqlite3_column_bytes(row, column) : 0};
}
