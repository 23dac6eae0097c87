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
    uint32_t order;
    bool has_unread_children; /* Only in a part of a tree. */
};

struct vis_tree {
    struct arena arena;
    struct tree *tree;           /* Its root is the last row without a parent. That is unlisted if there is none. */
    VECTOR(struct vis_row) rows; /* In order of execution. */
};

/* Fills a zeroed `out`, in time linear in its size. Its owner frees the arena and the rows, even after a failure. */
bool vis_tree_read(const struct vis_file *file, struct unit_id unit, enum side side, struct vis_tree *out,
                   struct error *err);

/* The same for the part of both trees that shows one node, or the root for an empty label: the nodes above it, its and
 * their children, and the partners of all these. The time follows the size of that part. */
bool vis_trees_read_part(const struct vis_file *file, struct unit_id unit, enum side side, struct str label,
                         struct vis_tree out[SIDE_COUNT], struct error *err);

/* The number of the target's nodes in a unit, without reading them. */
int64_t vis_node_count(const struct vis_file *file, struct unit_id unit);
/* Whether the unit has a match that was made by hand. */
bool vis_has_own_matches(const struct vis_file *file, struct unit_id unit);
/* Adds the label of the first call with an error among the target's first `reach` nodes, if there is one. */
bool vis_add_first_error(struct buffer *out, const struct vis_file *file, struct unit_id unit, int64_t reach,
                         struct error *err);

/* As the column data_source names a run. */
static inline struct str vis_source(enum side side)
{
    return side == SIDE_TARGET ? STR("NPU") : STR("Bench");
}

/* The verdict that the notes in a stored text ask for. drift 0.1.0 wrote them as "note: <code>", beside a pass. */
enum verdict stored_notes_verdict(struct str text);
