#include "engine/report/visdb.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "engine/report/visdb_state.h"

/* A writer sorts and stores its keys while their text is still in the processor's cache. Each run costs
 * the memory of two keys, so it takes at least a few, unless they are huge. */
enum { RUN_KEYS_MIN = 256, RUN_KEYS_MAX = 16384, RUN_TEXT_USUAL = 640 << 10, RUN_TEXT_MAX = 32 << 20 };
/* An index is built in spans of about this many pages' worth of stored keys, side by side. */
enum { SPAN_PAGES = 16 };

/* The viewer fixes these. */
static const struct schema_entry schema[VISDB_TREE_COUNT] = {
    [TABLE_NODES] = {TREE_TABLE, "tb_nodes", "tb_nodes",
                     "CREATE TABLE tb_nodes (id TEXT PRIMARY KEY, graph_id TEXT NOT NULL, "
                     "node_order INTEGER NOT NULL, node_name TEXT NOT NULL, node_type TEXT NOT NULL, up_node TEXT, "
                     "sub_nodes TEXT, precision_index INTEGER, overflow_level TEXT, micro_step_id INTEGER NOT NULL, "
                     "matched_node_link TEXT, stack_id TEXT, parallel_merge_info TEXT, matched_distributed TEXT, "
                     "modified INTEGER NOT NULL, input_data TEXT, output_data TEXT, data_source TEXT, "
                     "dump_data_dir TEXT, step INTEGER NOT NULL, rank INTEGER NOT NULL, is_distributed INTEGER)"},
    [INDEX_NODE_ID] = {TREE_INDEX, "sqlite_autoindex_tb_nodes_1", "tb_nodes", NULL},
    [INDEX_CHILDREN] = {TREE_INDEX, "index1", "tb_nodes",
                        "CREATE INDEX index1 ON tb_nodes (step, rank, data_source, up_node, node_order)"},
    [INDEX_NAME] = {TREE_INDEX, "index2", "tb_nodes",
                    "CREATE INDEX index2 ON tb_nodes (step, rank, data_source, node_name)"},
    [INDEX_SIDE_ORDER] = {TREE_INDEX, "index3", "tb_nodes",
                          "CREATE INDEX index3 ON tb_nodes (step, rank, data_source, node_order)"},
    [INDEX_ORDER] = {TREE_INDEX, "index4", "tb_nodes", "CREATE INDEX index4 ON tb_nodes (step, rank, node_order)"},
    [INDEX_PAGE] = {TREE_INDEX, "index5", "tb_nodes",
                    "CREATE INDEX index5 ON tb_nodes (step, rank, micro_step_id, node_order)"},
    [INDEX_MATCH] = {TREE_INDEX, "index6", "tb_nodes",
                     "CREATE INDEX index6 ON tb_nodes (step, rank, modified, matched_node_link)"},
    [INDEX_DISTRIBUTED] = {TREE_INDEX, "index7", "tb_nodes", "CREATE INDEX index7 ON tb_nodes (is_distributed)"},
    [TABLE_STACKS] = {TREE_TABLE, "tb_stack", "tb_stack",
                      "CREATE TABLE tb_stack (id TEXT PRIMARY KEY, stack_info TEXT)"},
    [INDEX_STACK_ID] = {TREE_INDEX, "sqlite_autoindex_tb_stack_1", "tb_stack", NULL},
    [TABLE_CONFIG] = {TREE_TABLE, "tb_config", "tb_config",
                      "CREATE TABLE tb_config (id TEXT PRIMARY KEY, graph_type TEXT NOT NULL, task TEXT, "
                      "tool_tip TEXT, micro_steps INTEGER, overflow_check INTEGER, node_colors TEXT NOT NULL, "
                      "rank_list TEXT NOT NULL, step_list TEXT NOT NULL)"},
    [INDEX_CONFIG_ID] = {TREE_INDEX, "sqlite_autoindex_tb_config_1", "tb_config", NULL},
};

/* Where a column of an index lies in a struct index_key. Step, rank and number are its leading members. */
enum key_column { COLUMN_END, COLUMN_STEP, COLUMN_RANK, COLUMN_NUMBER, COLUMN_SOURCE, COLUMN_TEXT, COLUMN_ORDER };
enum { INDEX_COLUMNS_MAX = 5 };

static const enum key_column index_columns[VISDB_TREE_COUNT][INDEX_COLUMNS_MAX + 1] = {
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

enum table_id { NODES, STACKS, CONFIG, TABLE_COUNT };

/* A table's indexes are in the order in which their keys are sorted, and end with 0. */
static const struct {
    enum visdb_tree tree, indexes[VISDB_TREE_COUNT];
} tables[TABLE_COUNT] = {
    [NODES] = {TABLE_NODES,
               {INDEX_SIDE_ORDER, INDEX_ORDER, INDEX_PAGE, INDEX_DISTRIBUTED, INDEX_CHILDREN, INDEX_MATCH, INDEX_NAME,
                INDEX_NODE_ID}},
    [STACKS] = {TABLE_STACKS, {INDEX_STACK_ID}},
    [CONFIG] = {TABLE_CONFIG, {INDEX_CONFIG_ID}},
};

/* What the indexes need of a row. */
struct indexed_row {
    struct str id, name, parent, match;
    int64_t rowid, order, page;
    bool is_distributed;
};

struct visdb_writer {
    struct visdb *db;
    struct leaf_writer leaves[TABLE_COUNT];
    struct visdb_graph graph;
    int64_t first_rowid;
    struct buffer graph_id, stack_id, work;
    VECTOR(struct indexed_row) rows[TABLE_COUNT];
    struct arena texts; /* Of those rows. */
    size_t row_count, text_size;
};

/* By whether it is the target, which is also the order of the texts. */
static const struct str source_names[] = {STR_INIT("Bench"), STR_INIT("NPU")};

struct visdb *visdb_create(struct staging *staging, const char *prefix, size_t page_size, struct error *err)
{
    struct staged_file *file = staged_file_create(staging, prefix, STAMP_SECONDS, ".vis.db", err);
    struct staged_file *scratch = file ? staged_file_create(staging, prefix, STAMP_SECONDS, ".keys", err) : NULL;

    if (!scratch)
        return NULL;
    struct visdb *db = xmalloc(sizeof *db);
    *db = (struct visdb){file, scratch, .scratch.fd = staged_file_fd(scratch), .lock = PTHREAD_MUTEX_INITIALIZER};
    pager_init(&db->pager, staged_file_fd(file), page_size);
    db->pager.is_read_back = staging_is_held(staging);
    for (size_t tree = 0; tree < VISDB_TREE_COUNT; tree++)
        db->sorters[tree] = (struct key_sorter){&db->scratch, .lock = PTHREAD_MUTEX_INITIALIZER};
    return db;
}

void visdb_destroy(struct visdb *db)
{
    if (!db)
        return;
    for (size_t tree = 0; tree < VISDB_TREE_COUNT; tree++) {
        free(db->leaves[tree].items);
        key_sorter_fini(&db->sorters[tree]);
    }
    arena_free(&db->dividers);
    free(db);
}

bool visdb_check(struct visdb *db, struct error *err)
{
    int failure = db->pager.file.failure ? db->pager.file.failure : db->scratch.failure;

    errno = failure;
    return !failure ||
           staged_file_fail(db->file,
                            failure == EMSGSIZE ? "a node takes more than 1 GB, which SQLite cannot read" : NULL, err);
}

struct shared_file *visdb_scratch(struct visdb *db)
{
    return &db->scratch;
}

struct visdb_writer *visdb_writer_create(struct visdb *db)
{
    struct visdb_writer *writer = xcalloc(1, sizeof *writer);

    writer->db = db;
    for (enum table_id table = 0; table < TABLE_COUNT; table++)
        leaf_writer_init(&writer->leaves[table], &db->pager, TREE_TABLE);
    return writer;
}

void visdb_writer_destroy(struct visdb_writer *writer)
{
    if (!writer)
        return;
    for (enum table_id table = 0; table < TABLE_COUNT; table++) {
        leaf_writer_fini(&writer->leaves[table]);
        free(writer->rows[table].items);
    }
    buffer_free(&writer->graph_id);
    buffer_free(&writer->stack_id);
    buffer_free(&writer->work);
    arena_free(&writer->texts);
    free(writer);
}

void visdb_part_begin(struct visdb_writer *writer, const struct visdb_graph *graph, enum visdb_shelf shelf)
{
    writer->graph = *graph;
    writer->first_rowid = (int64_t)((graph->number * 2 + shelf) << 32) + 1;
    writer->graph_id.len = 0;
    buffer_printf(&writer->graph_id, "%s_%" PRId64 "_%" PRId64 "_", source_names[graph->side == SIDE_TARGET].data,
                  graph->step, graph->rank);
}

static struct index_key key_of(enum visdb_tree index, const struct visdb_graph *graph, const struct indexed_row *row)
{
    int64_t step = graph->step, rank = graph->rank, source = graph->side == SIDE_TARGET;

    switch (index) {
    case INDEX_CHILDREN:
        return (struct index_key){{step, rank, source}, row->parent, row->order, row->rowid};
    case INDEX_NAME:
        return (struct index_key){{step, rank, source}, row->name, 0, row->rowid};
    case INDEX_SIDE_ORDER:
        return (struct index_key){{step, rank, source}, {0}, row->order, row->rowid};
    case INDEX_ORDER:
        return (struct index_key){{step, rank, 0}, {0}, row->order, row->rowid};
    case INDEX_PAGE:
        return (struct index_key){{step, rank, row->page}, {0}, row->order, row->rowid};
    case INDEX_MATCH:
        return (struct index_key){{step, rank, 0}, row->match, 0, row->rowid};
    case INDEX_DISTRIBUTED:
        return (struct index_key){{0, 0, row->is_distributed}, {0}, 0, row->rowid};
    default:
        return (struct index_key){.text = row->id, .rowid = row->rowid};
    }
}

static void store_keys(struct visdb_writer *writer)
{
    struct index_key *keys = arena_alloc(&writer->texts, writer->row_count * sizeof *keys);
    const struct index_key **sorted = arena_alloc(&writer->texts, writer->row_count * sizeof *sorted);

    for (enum table_id table = 0; table < TABLE_COUNT; table++) {
        const struct indexed_row *rows = writer->rows[table].items;
        size_t count = writer->rows[table].count;

        for (const enum visdb_tree *index = tables[table].indexes; *index; index++) {
            for (size_t i = 0; i < count; i++) {
                keys[i] = key_of(*index, &writer->graph, &rows[i]);
                if (*index != INDEX_NODE_ID) /* Ids sort as the names before them did. */
                    sorted[i] = &keys[i];
            }
            key_sorter_add(&writer->db->sorters[*index], sorted, count, &writer->work);
        }
        writer->rows[table].count = 0;
    }
    writer->row_count = writer->text_size = 0;
    arena_reset(&writer->texts);
}

static void add_row(struct visdb_writer *writer, enum table_id table, const struct indexed_row *row,
                    const struct field *fields, size_t field_count)
{
    size_t count = ++writer->row_count;

    leaf_writer_add(&writer->leaves[table], row->rowid, fields, field_count);
    VECTOR_PUSH(writer->rows[table], *row);
    writer->text_size += row->id.len + row->parent.len + row->match.len;
    if (writer->text_size >= (count < RUN_KEYS_MIN ? RUN_TEXT_MAX : RUN_TEXT_USUAL) || count >= RUN_KEYS_MAX)
        store_keys(writer);
}

/* Until the next call. */
static struct str stack_id(struct visdb_writer *writer, uint32_t number)
{
    writer->stack_id.len = 0;
    buffer_add(&writer->stack_id, buffer_str(&writer->graph_id));
    buffer_add_int(&writer->stack_id, number);
    return buffer_str(&writer->stack_id);
}

static struct field text_or_null(struct str text)
{
    return text.len ? field_text(text) : (struct field){0};
}

void visdb_add_node(struct visdb_writer *writer, const struct visdb_node *node)
{
    static const struct field precisions[] = {
        [PRECISION_PASS] = {.kind = FIELD_INTEGER, .integer = 0},
        [PRECISION_WARNING] = {.kind = FIELD_REAL, .real = 0.5},
        [PRECISION_ERROR] = {.kind = FIELD_INTEGER, .integer = 1},
    };
    const struct str *texts = node->texts, prefix = buffer_str(&writer->graph_id);
    const struct str id = arena_concat(&writer->texts, prefix, texts[VISDB_NAME]);
    const struct indexed_row row = {
        .id = id,
        .name = str_skip(id, prefix.len),
        .parent = arena_str(&writer->texts, texts[VISDB_PARENT]),
        .match = arena_str(&writer->texts, texts[VISDB_MATCH]),
        .rowid = writer->first_rowid + node->order,
        .order = node->order,
        .page = node->page,
        .is_distributed = node->is_distributed,
    };
    const struct field fields[] = {
        field_text(id),
        field_text(str_slice(prefix, 0, prefix.len - 1)),
        field_integer(node->order),
        field_text(row.name),
        field_text((struct str){&"0123456789"[node->type], 1}),
        field_text(row.parent),
        field_text(texts[VISDB_CHILDREN]),
        precisions[node->precision],
        text_or_null(texts[VISDB_OVERFLOW]),
        field_integer(node->page),
        field_text(row.match),
        field_text(stack_id(writer, node->stack)),
        field_text(texts[VISDB_MERGE_INFO]),
        field_text(texts[VISDB_LINKS]),
        field_integer(0), /* modified */
        field_text(texts[VISDB_INPUT]),
        field_text(texts[VISDB_OUTPUT]),
        field_text(source_names[writer->graph.side == SIDE_TARGET]),
        node->has_data_dir ? field_text(texts[VISDB_DATA_DIR]) : (struct field){0},
        field_integer(writer->graph.step),
        field_integer(writer->graph.rank),
        field_integer(node->is_distributed),
    };

    add_row(writer, NODES, &row, fields, ARRAY_LEN(fields));
}

void visdb_add_stack(struct visdb_writer *writer, uint32_t number, struct str frames)
{
    const struct indexed_row row = {.id = arena_str(&writer->texts, stack_id(writer, number)),
                                    .rowid = writer->first_rowid + number};
    const struct field fields[] = {field_text(row.id), field_text(frames)};

    add_row(writer, STACKS, &row, fields, ARRAY_LEN(fields));
}

/* After a flush. */
static void hand_over_leaves(struct visdb *db, enum visdb_tree tree, struct leaf_writer *writer)
{
    pthread_mutex_lock(&db->lock);
    for (size_t i = 0; i < writer->leaves.count; i++) {
        struct subtree leaf = writer->leaves.items[i];

        if (leaf.divider.len)
            leaf.divider = arena_str(&db->dividers, leaf.divider);
        VECTOR_PUSH(db->leaves[tree], leaf);
    }
    pthread_mutex_unlock(&db->lock);
    writer->leaves.count = 0;
}

void visdb_part_end(struct visdb_writer *writer)
{
    for (enum table_id table = 0; table < TABLE_COUNT; table++) {
        leaf_writer_flush(&writer->leaves[table]);
        hand_over_leaves(writer->db, tables[table].tree, &writer->leaves[table]);
    }
    store_keys(writer);
}

static void add_config(struct visdb *db, const struct visdb_config *config)
{
    struct visdb_writer *writer = visdb_writer_create(db);
    const struct indexed_row row = {.id = STR("1"), .rowid = 1};
    const struct field fields[] = {
        field_text(row.id),
        field_text(config->graph_type),
        field_text(config->task),
        text_or_null(config->tool_tip),
        field_integer(config->page_count),
        field_integer(config->overflow_check),
        field_text(config->node_colors),
        field_text(config->ranks),
        field_text(config->steps),
    };

    add_row(writer, CONFIG, &row, fields, ARRAY_LEN(fields));
    visdb_part_end(writer);
    visdb_writer_destroy(writer);
}

struct index_spans {
    struct visdb *db;
    enum visdb_tree index;
    struct key_span *items;
};

/* Fills the leaves of one span. */
struct index_builder {
    const enum key_column *columns;
    bool needs_divider; /* From the span before, until its first key has become that. */
    struct leaf_writer writer;
};

/* In place: a field that is built and then copied stalls the processor, millions of times. */
static void set_key_field(struct field *field, const struct index_key *key, enum key_column column)
{
    field->kind = column == COLUMN_SOURCE || column == COLUMN_TEXT ? FIELD_TEXT : FIELD_INTEGER;
    if (field->kind == FIELD_TEXT) {
        const struct str *text = column == COLUMN_TEXT ? &key->text : &source_names[key->leading[2] != 0];

        field->text.data = text->data;
        field->text.len = text->len;
    } else {
        field->integer = column == COLUMN_ORDER ? key->order : key->leading[column - COLUMN_STEP];
    }
}

static void add_key(void *context, const struct index_key *key)
{
    struct index_builder *builder = context;
    struct field fields[INDEX_COLUMNS_MAX + 1];
    size_t count = 0;

    for (; builder->columns[count] != COLUMN_END; count++)
        set_key_field(&fields[count], key, builder->columns[count]);
    fields[count].kind = FIELD_INTEGER;
    fields[count++].integer = key->rowid;
    leaf_writer_add(&builder->writer, 0, fields, count);
    if (builder->needs_divider)
        leaf_writer_divide(&builder->writer);
    builder->needs_divider = false;
}

static void build_span(void *context, size_t span, unsigned worker)
{
    const struct index_spans *spans = context;
    struct index_builder builder = {index_columns[spans->index], .needs_divider = span > 0};

    (void)worker;
    leaf_writer_init(&builder.writer, &spans->db->pager, TREE_INDEX);
    key_sorter_merge(&spans->db->sorters[spans->index], spans->items[span], add_key, &builder);
    leaf_writer_flush(&builder.writer);
    for (size_t i = 0; i < builder.writer.leaves.count; i++)
        builder.writer.leaves.items[i].last_rowid = (int64_t)(span << 32 | i);
    hand_over_leaves(spans->db, spans->index, &builder.writer);
    leaf_writer_fini(&builder.writer);
}

static int order_leaves(const void *a, const void *b)
{
    return ((const struct subtree *)a)->last_rowid < ((const struct subtree *)b)->last_rowid ? -1 : 1;
}

static void build_tree(void *context, size_t turn, unsigned worker)
{
    struct visdb *db = context;
    /* The largest index starts first. */
    enum visdb_tree tree = (turn + INDEX_MATCH) % VISDB_TREE_COUNT;
    struct index_spans spans = {.db = db, .index = tree}; /* A table has none, since its leaves are written already. */

    (void)worker;
    size_t count = key_sorter_cut(&db->sorters[tree], SPAN_PAGES * db->pager.page_size, &spans.items);
    parallel_for(db->parallel, count, build_span, &spans);
    free(spans.items);
    VECTOR_SORT(db->leaves[tree], order_leaves);
    db->roots[tree] = btree_finish(&db->pager, schema[tree].kind, db->leaves[tree].items, db->leaves[tree].count);
}

bool visdb_finish(struct visdb *db, const struct visdb_config *config, struct parallel *parallel, struct error *err)
{
    if (!visdb_check(db, err))
        return false;
    add_config(db, config);
    db->parallel = parallel;
    parallel_for(parallel, VISDB_TREE_COUNT, build_tree, db);
    pager_finish(&db->pager, schema, db->roots, VISDB_TREE_COUNT);
    staged_file_discard(db->scratch_file);
    return visdb_check(db, err) && staged_file_finish(db->file, err);
}
