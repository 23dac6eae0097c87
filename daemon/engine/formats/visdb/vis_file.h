/* vis_file.h - reads a vis.db, drift's or msprobe's: its settings, and the tree of each step, rank and run. */
#pragma once

#include "base/alloc.h"
#include "engine/formats/sqlite/database.h"
#include "engine/job/summary.h"
#include "engine/model/tree.h"

enum { VIS_NODES_MAX = 1 << 24 };

struct vis_file {
    const char *path;
    sqlite3 *db[SIDE_COUNT]; /* The first serves all but the reading of golden trees, so both can be read at once. */
    bool is_comparison, checks_overflow;
    enum dump_mode mode;
    int64_t page_count, data_version;
    VECTOR(struct unit_id) units; /* By step, then rank. There is at least one. */
};

struct vis_file *vis_file_open(const char *path, struct error *err);
void vis_file_close(struct vis_file *file);
/* By another program, since it was opened. In WAL mode the file's own time would not tell. */
bool vis_file_was_written(const struct vis_file *file);

/* What a row says of its node. No values are parsed, so `is_dumped` only tells that it has some (vis_record.h). */
struct vis_row {
    struct node *node; /* It has a recorded parent, unless it is a root, and is in no parent's list. */
    struct str match;  /* The label of its partner, or empty. */
};

struct vis_tree {
    struct arena arena;
    struct tree *tree;           /* Its root is the last row without a parent. That is unlisted if there is none. */
    VECTOR(struct vis_row) rows; /* In order of execution. */
};

/* Fills a zeroed `out`, in time linear in its size. Its owner frees the arena and the rows, even after a failure. */
bool vis_tree_read(const struct vis_file *file, struct unit_id unit, enum side side, struct vis_tree *out,
                   struct error *err);

/* The verdict that the notes in a stored text ask for. drift 0.1.0 wrote them as "note: <code>", beside a pass. */
enum verdict stored_notes_verdict(struct str text);
