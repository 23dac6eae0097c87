#include "engine/report/visdb_schema.h"

#define PRIMARY_KEY(table) \
    { \
        TREE_INDEX, "sqlite_autoindex_" table "_1", table, NULL \
    }
#define NODE_INDEX(name, columns) \
    { \
        TREE_INDEX, name, "tb_nodes", "CREATE INDEX " name " ON tb_nodes (" columns ")" \
    }

const struct schema_entry visdb_schema[VISDB_TREE_COUNT] = {
    [TABLE_NODES] = {TREE_TABLE, "tb_nodes", "tb_nodes",
                     "CREATE TABLE tb_nodes (id TEXT PRIMARY KEY, graph_id TEXT NOT NULL, "
                     "node_order INTEGER NOT NULL, node_name TEXT NOT NULL, node_type TEXT NOT NULL, up_node TEXT, "
                     "sub_nodes TEXT, precision_index INTEGER, overflow_level TEXT, micro_step_id INTEGER NOT NULL, "
                     "matched_node_link TEXT, stack_id TEXT, parallel_merge_info TEXT, matched_distributed TEXT, "
                     "modified INTEGER NOT NULL, input_data TEXT, output_data TEXT, data_source TEXT, "
                     "dump_data_dir TEXT, step INTEGER NOT NULL, rank INTEGER NOT NULL, is_distributed INTEGER)"},
    [INDEX_NODE_ID] = PRIMARY_KEY("tb_nodes"),
    [INDEX_CHILDREN] = NODE_INDEX("index1", "step, rank, data_source, up_node, node_order"),
    [INDEX_NAME] = NODE_INDEX("index2", "step, rank, data_source, node_name"),
    [INDEX_SIDE_ORDER] = NODE_INDEX("index3", "step, rank, data_source, node_order"),
    [INDEX_ORDER] = NODE_INDEX("index4", "step, rank, node_order"),
    [INDEX_PAGE] = NODE_INDEX("index5", "step, rank, micro_step_id, node_order"),
    [INDEX_MATCH] = NODE_INDEX("index6", "step, rank, modified, matched_node_link"),
    [INDEX_DISTRIBUTED] = NODE_INDEX("index7", "is_distributed"),
    [TABLE_STACKS] = {TREE_TABLE, "tb_stack", "tb_stack",
                      "CREATE TABLE tb_stack (id TEXT PRIMARY KEY, stack_info TEXT)"},
    [INDEX_STACK_ID] = PRIMARY_KEY("tb_stack"),
    [TABLE_CONFIG] = {TREE_TABLE, "tb_config", "tb_config",
                      "CREATE TABLE tb_config (id TEXT PRIMARY KEY, graph_type TEXT NOT NULL, task TEXT, "
                      "tool_tip TEXT, micro_steps INTEGER, overflow_check INTEGER, node_colors TEXT NOT NULL, "
                      "rank_list TEXT NOT NULL, step_list TEXT NOT NULL)"},
    [INDEX_CONFIG_ID] = PRIMARY_KEY("tb_config"),
};

const enum key_column visdb_index_columns[VISDB_TREE_COUNT][INDEX_COLUMNS_MAX + 1] = {
    [INDEX_NODE_ID] = {COLUMN_TEXT},
    [INDEX_CHILDREN] = {COLUMN_STEP, COLUMN_RANK, COLUMN_SOURCE, COLUMN_TEXT, COLUMN_ORDER},
    [INDEX_NAME] = {COLUMN_STEP, COLUMN_RANK, COLUMN_SOURCE, COLUMN_TEXT},
    [INDEX_SIDE_ORDER] = {COLUMN_STEP, COLUMN_RANK, COLUMN_SOURCE, COLUMN_ORDER},
    [INDEX_ORDER] = {COLUMN_STEP, COLUMN_RANK, COLUMN_ORDER},
    [INDEX_PAGE] = {COLUMN_STEP, COLUMN_RANK, COLUMN_NUMBER, COLUMN_ORDER},
    [INDEX_MATCH] = {COLUMN_STEP, COLUMN_RANK, COLUMN_NUMBER, COLUMN_TEXT},
    [INDEX_DISTRIBUTED] = {COLUMN_NUMBER},
    [INDEX_STACK_ID] = {COLUMN_TEXT},
    [INDEX_CONFIG_ID] = {COLUMN_TEXT},
};
