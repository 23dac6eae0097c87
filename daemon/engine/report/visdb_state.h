/* visdb_state.h - the inside of a struct visdb, for visdb.c and visdb_pass.c alone. */
#pragma once

#include "base/staging.h"
#include "engine/report/visdb_keys.h"
#include "engine/report/visdb_schema.h"

struct visdb {
    struct staged_file *file, *scratch_file;
    char *name; /* For errors. */
    struct pager pager;
    struct shared_file scratch;
    pthread_mutex_t lock;                            /* Guards `leaves`. */
    VECTOR(struct subtree) leaves[VISDB_TREE_COUNT]; /* Of the tables, in no order. */
    struct key_sorter sorters[VISDB_TREE_COUNT];     /* Of the indexes. */
    uint32_t roots[VISDB_TREE_COUNT];
    struct parallel *parallel; /* While the indexes are built. */
    /* For visdb_pass(): the ends of what has been saved, and how far the last load moved the scratch data. */
    uint64_t pages_saved, scratch_saved, scratch_shift;
};
