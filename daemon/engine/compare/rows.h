/* rows.h - a dump as the table sees it: one row for each value, in file order. */
#pragma once

#include "engine/model/dump.h"

struct row {
    const struct call *op;
    const struct value *value;
    struct str name; /* As dumped, and as the table shows it. */
    struct str key;  /* What it is matched by. It starts as the name. */
};

struct rows {
    const struct dump *dump;
    struct row *items; /* The rows of one op are next to each other. */
    size_t count;
    size_t skipped_op_count; /* Ops whose names give no kind, and so no rows. */
    struct str first_skipped_op;
};

struct rows rows_build(struct arena *arena, const struct dump *dump);

/* Numbers the backward ops of each stem from 0 in the keys, so that a run with recomputation, whose
 * calls have other numbers, meets one without. */
void rows_renumber_backward(struct arena *arena, struct rows *rows);

/* Drops from each key the part before "forward" or "backward": an API's call number, a module's class. */
void rows_blur_keys(struct arena *arena, struct rows *rows);

/* What follows the op's name in the row's: ".input.0". A file with a name of its own gives all of that. */
static inline struct str row_suffix(const struct row *row)
{
    return str_skip(row->name, str_starts_with(row->name, row->op->label) ? row->op->label.len : 0);
}

/* The index after the last row of the op that row `index` belongs to. */
size_t rows_op_end(const struct rows *rows, size_t index);
