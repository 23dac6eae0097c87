/* visdb_state.h - the inside of a struct visdb, for visdb.c and visdb_pass.c alone. */
#pragma once

#include "base/staging.h"
#include "engine/report/visdb_btree.h"
#include "engine/report/visdb_keys.h"

/* Each table is followed by its indexes. */
enum visdb_tree {
    TABLE_NODES,
    INDEX_NODE_ID,
    INDEX_CHILDREN,
    INDEX_NAME,
    INDEX_SIDE_ORDER,
    INDEX_ORDER,
    INDEX_PAGE,
    INDEX_MATCH,
    INDEX_DISTRIBUTED,
    TABLE_STACKS,
    INDEX_STACK_ID,
    TABLE_CONFIG,
    INDEX_CONFIG_ID,
    VISDB_TREE_COUNT
};

struct visdb {
    struct staged_file *file, *scratch_file;
    struct pager pager;
    struct shared_file scratch;
    pthread_mutex_t lock;                            /* Guards `leaves` and `dividers`. */
    VECTOR(struct subtree) leaves[VISDB_TREE_COUNT]; /* In no order. */
    struct arena dividers;
    struct key_sorter sorters[VISDB_TREE_COUNT]; /* Of the indexes. */
    uint32_t roots[VISDB_TREE_COUNT];
    struct parallel *parallel; /* While the indexes are built. */
    /* For visdb_pass(): the ends of what has been saved, and how far the last load moved the scratch data. */
    uint64_t pages_saved, scratch_saved, scratch_shift;
};
