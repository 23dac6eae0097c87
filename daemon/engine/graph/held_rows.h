/* held_rows.h - rows that wait for their links in the database's scratch file, not in memory. */
#pragma once

#include "base/alloc.h"
#include "engine/graph/links.h"
#include "engine/report/visdb.h"

/* Rows of one graph, in order. All zeros is none. */
struct held_rows {
    struct buffer unsaved;
    VECTOR(struct extent) saved;
};

void held_rows_add(struct held_rows *rows, struct visdb *db, const struct visdb_node *row,
                   const struct linked_call *call);
/* After the last row. */
void held_rows_save(struct held_rows *rows, struct visdb *db);
/* Moves saved rows to the end of `rows`. */
void held_rows_take(struct held_rows *rows, struct held_rows *later);
void held_rows_fini(struct held_rows *rows);
/* Saves or loads where the saved rows are, after visdb_pass(). */
void held_rows_pass(struct held_rows *rows, const struct visdb *db, struct part *part);

/* Writes them with their links. A failure shows in visdb_check(). */
void held_rows_release(const struct held_rows *rows, struct visdb *db, struct visdb_writer *writer,
                       const struct visdb_graph *graph, const struct call_log *own, struct peers peers);
