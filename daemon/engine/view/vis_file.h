/* vis_file.h - an open vis.db, drift's or msprobe's: its settings, and one node's values and stack. */
#pragma once

#include <jansson.h>

#include "engine/model/dump.h"
#include "engine/view/tree.h"

struct vis_file {
    sqlite3 *db[TREE_SIDES]; /* The first serves all but the loading of the golden run. */
    bool is_comparison, checks_overflow;
    enum dump_mode mode;
    int64_t micro_steps, data_version;
    json_t *steps, *ranks; /* The ranks are a list for each step. */
    struct unit_id first_unit;
};

struct vis_file *vis_file_open(const char *path, struct error *err);
void vis_file_close(struct vis_file *file);
/* By another program, since it was opened. In WAL mode the file's own time would not tell. */
bool vis_file_was_written(const struct vis_file *file);

/* The large cells of a node. */
struct vis_record {
    json_t *input, *output; /* Objects of objects of strings. */
    json_t *stack, *merge;  /* Arrays. */
    json_t *links;          /* matched_distributed. */
    char *tensor_folder;
};

/* A NULL node gives an empty record. Free the records whether or not this succeeds. */
bool vis_records_read(const struct vis_file *file, const struct tree_node *const nodes[TREE_SIDES],
                      struct vis_record records[TREE_SIDES], struct error *err);
void vis_records_free(struct vis_record records[TREE_SIDES]);

/* A value of the target beside the one at the same place in its section of the golden node. All is borrowed. */
struct stored_value {
    enum section section;
    const char *names[TREE_SIDES]; /* NULL on a side that has no more. */
    json_t *fields[TREE_SIDES];
};

/* The pairs in the order of the sections, on the heap. Either node may be NULL. */
struct stored_value *vis_records_pair(const struct tree_node *const nodes[TREE_SIDES],
                                      const struct vis_record records[TREE_SIDES], size_t *count);
