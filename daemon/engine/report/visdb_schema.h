/* visdb_schema.h - the tables and indexes of a vis.db, which its viewer fixes. */
#pragma once

#include "engine/report/visdb_btree.h"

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

extern const struct schema_entry visdb_schema[VISDB_TREE_COUNT];

/* Where a column of an index lies in a struct index_key. */
enum key_column { COLUMN_END, COLUMN_STEP, COLUMN_RANK, COLUMN_SOURCE, COLUMN_NUMBER, COLUMN_TEXT, COLUMN_ORDER };
enum { INDEX_COLUMNS_MAX = 5 };

extern const enum key_column visdb_index_columns[VISDB_TREE_COUNT][INDEX_COLUMNS_MAX + 1];
