/* vis_record.h - the values and the stack of a node of a vis.db, which are read only when they are asked for. */
#pragma once

#include "engine/formats/visdb/vis_file.h"

/* A value as the file has it. All zeros stands for none. */
struct vis_value {
    const char *key;
    json_t *fields; /* An object of strings. */
};

enum vis_cell { CELL_INPUT, CELL_OUTPUT, CELL_STACK, CELL_MERGE, CELL_LINKS, VIS_CELL_COUNT };

struct vis_record {
    struct node node;         /* A copy that has its values and its stack. All zeros if there is no node. */
    struct dump dump;         /* Tells only where their tensor files are. */
    struct vis_value *stored; /* One for each of the node's values. */
    json_t *cells[VIS_CELL_COUNT];
};

/* A value of the target beside the one at the same place in its section of the golden node. */
struct vis_value_pair {
    enum section section;
    struct vis_value sides[SIDE_COUNT];
};

struct vis_records {
    struct arena arena;
    struct vis_record sides[SIDE_COUNT];
    struct vis_value_pair *pairs;
    size_t pair_count;
};

/* Either node may be NULL. Free the records whether or not this succeeds. */
bool vis_records_read(struct vis_records *records, const struct vis_file *file, const struct node *target,
                      const struct node *golden, struct error *err);
void vis_records_free(struct vis_records *records);
