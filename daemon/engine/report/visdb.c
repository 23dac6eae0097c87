#include "engine/report/visdb.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/report/visdb_state.h"

/* A writer sorts and stores its keys while their text is still in the processor's cache. Each run costs
 * the memory of two keys, so it takes at least a few, unless they are huge. */
enum { RUN_KEYS_MIN = 256, RUN_KEYS_MAX = 16384, RUN_TEXT_USUAL = 640 << 10, RUN_TEXT_MAX = 32 << 20 };
/* An index is built in spans of about this many pages' worth of stored keys, side by side. */
enum { SPAN_PAGES = 16 };

/* What the indexes need of a row. */
struct indexed_row {
    struct str id, name, parent, match;
    int64_t rowid, order, page;
    bool is_distributed;
};

struct visdb_writer {
    struct visdb *db;
    struct leaf_writer node_leaves, stack_leaves;
    struct visdb_graph graph;
    int64_t first_rowid;
    struct buffer graph_id, stack_id, work;
    VECTOR(struct indexed_row) nodes, stacks;
    struct arena texts; /* Of those rows. */
    size_t text_size;
};

/* By whether it is the target, which is also the order of the texts. */
static const struct str source_names[] = {STR_INIT("Bench"), STR_INIT("NPU")};

struct visdb *visdb_create(struct staging *staging, const char *prefix, size_t page_size, struct error *err)
{
    struct staged_file *file = staged_file_create(staging, prefix, STAMP_SECONDS, ".vis.db", err);
    struct staged_file *scratch = file ? staged_file_create(staging, prefix, STAMP_SECONDS, ".keys", err) : NULL;

    if (!scratch)
        return NULL;
    struct visdb *db = xcalloc(1, sizeof *db);
    const char *folder = staging_folder(staging);
    db->file = file;
    db->scratch_file = scratch;
    db->name = xasprintf("%.*s/%s*.vis.db", (int)(strrchr(folder, '/') - folder), folder, prefix);
    db->scratch.fd = staged_file_fd(scratch);
    pager_init(&db->pager, staged_file_fd(file), page_size);
    db->pager.is_read_back = staging_is_held(staging);
    pthread_mutex_init(&db->lock, NULL);
    for (size_t tree = 0; tree < VISDB_TREE_COUNT; tree++)
        key_sorter_init(&db->sorters[tree], &db->scratch);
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
    pthread_mutex_destroy(&db->lock);
    free(db->name);
    free(db);
}

bool visdb_check(struct visdb *db, struct error *err)
{
    int failure = db->pager.file.failure ? db->pager.file.failure : db->scratch.failure;

    if (failure == EMSGSIZE)
        return error_set(err, "writing %s: a node takes more than 1 GB, which SQLite cannot read", db->name);
    errno = failure;
    return !failure || error_errno(err, "writing %s", db->name);
}

struct shared_file *visdb_scratch(struct visdb *db)
{
    return &db->scratch;
}

struct visdb_writer *visdb_writer_create(struct visdb *db)
{
    struct visdb_writer *writer = xcalloc(1, sizeof *writer);

    writer->db = db;
    leaf_writer_init(&writer->node_leaves, &db->pager, TREE_TABLE);
    leaf_writer_init(&writer->stack_leaves, &db->pager, TREE_TABLE);
    return writer;
}

void visdb_writer_destroy(struct visdb_writer *writer)
{
    if (!writer)
        return;
    leaf_writer_fini(&writer->node_leaves);
    leaf_writer_fini(&writer->stack_leaves);
    buffer_free(&writer->graph_id);
    buffer_free(&writer->stack_id);
    buffer_free(&writer->work);
    free(writer->nodes.items);
    free(writer->stacks.items);
    arena_free(&writer->texts);
    free(writer);
}

void visdb_part_begin(struct visdb_writer *writer, const struct visdb_graph *graph, enum visdb_shelf shelf)
{
    struct buffer *id = &writer->graph_id;

    writer->graph = *graph;
    writer->first_rowid = (int64_t)((graph->number * 2 + shelf) << 32) + 1;
    id->len = 0;
    buffer_add(id, source_names[graph->side == SIDE_TARGET]);
    buffer_add_char(id, '_');
    buffer_add_int(id, graph->step);
    buffer_add_char(id, '_');
    buffer_add_int(id, graph->rank);
    buffer_add_char(id, '_');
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

static void store_keys(struct visdb_writer *writer, const struct indexed_row *rows, size_t count,
                       const enum visdb_tree *indexes, size_t index_count)
{
    struct index_key *keys = arena_alloc(&writer->texts, count * sizeof *keys);
    const struct index_key **sorted = arena_alloc(&writer->texts, count * sizeof *sorted);

    for (const enum visdb_tree *index = indexes; index < indexes + index_count; index++) {
        for (size_t i = 0; i < count; i++) {
            keys[i] = key_of(*index, &writer->graph, &rows[i]);
            if (*index != INDEX_NODE_ID) /* Ids sort as the names before them did. */
                sorted[i] = &keys[i];
        }
        key_sorter_add(&writer->db->sorters[*index], sorted, count, &writer->work);
    }
}

static void store_all_keys(struct visdb_writer *writer)
{
    static const enum visdb_tree of_nodes[] = {INDEX_SIDE_ORDER, INDEX_ORDER, INDEX_PAGE, INDEX_DISTRIBUTED,
                                               INDEX_CHILDREN,   INDEX_MATCH, INDEX_NAME, INDEX_NODE_ID};
    static const enum visdb_tree of_stacks[] = {INDEX_STACK_ID};

    store_keys(writer, writer->nodes.items, writer->nodes.count, of_nodes, ARRAY_LEN(of_nodes));
    store_keys(writer, writer->stacks.items, writer->stacks.count, of_stacks, ARRAY_LEN(of_stacks));
    writer->nodes.count = writer->stacks.count = writer->text_size = 0;
    arena_reset(&writer->texts);
}

static void limit_keys(struct visdb_writer *writer, const struct indexed_row *added)
{
    size_t count = writer->nodes.count + writer->stacks.count;

    writer->text_size += added->id.len + added->parent.len + added->match.len;
    if (writer->text_size >= (count < RUN_KEYS_MIN ? RUN_TEXT_MAX : RUN_TEXT_USUAL) || count >= RUN_KEYS_MAX)
        store_all_keys(writer);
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

    leaf_writer_add(&writer->node_leaves, row.rowid, fields, ARRAY_LEN(fields));
    VECTOR_PUSH(writer->nodes, row);
    limit_keys(writer, &row);
}

void visdb_add_stack(struct visdb_writer *writer, uint32_t number, struct str frames)
{
    const struct indexed_row row = {.id = arena_str(&writer->texts, stack_id(writer, number)),
                                    .rowid = writer->first_rowid + number};
    const struct field fields[] = {field_text(row.id), field_text(frames)};

    leaf_writer_add(&writer->stack_leaves, row.rowid, fields, ARRAY_LEN(fields));
    VECTOR_PUSH(writer->stacks, row);
    limit_keys(writer, &row);
}

static void hand_over_leaves(struct visdb *db, enum visdb_tree table, struct leaf_writer *writer)
{
    leaf_writer_flush(writer);
    pthread_mutex_lock(&db->lock);
    for (size_t i = 0; i < writer->leaves.count; i++)
        VECTOR_PUSH(db->leaves[table], writer->leaves.items[i]);
    pthread_mutex_unlock(&db->lock);
    writer->leaves.count = 0;
}

void visdb_part_end(struct visdb_writer *writer)
{
    hand_over_leaves(writer->db, TABLE_NODES, &writer->node_leaves);
    hand_over_leaves(writer->db, TABLE_STACKS, &writer->stack_leaves);
    store_all_keys(writer);
}

static void add_config(struct visdb *db, const struct visdb_config *config)
{
    const struct index_key key = {.text = STR("1"), .rowid = 1}, *keys[] = {&key};
    const struct field fields[] = {
        field_text(key.text),
        field_text(config->graph_type),
        field_text(config->task),
        text_or_null(config->tool_tip),
        field_integer(config->page_count),
        field_integer(config->overflow_check),
        field_text(config->node_colors),
        field_text(config->ranks),
        field_text(config->steps),
    };
    struct leaf_writer leaves;
    struct buffer work = {0};

    leaf_writer_init(&leaves, &db->pager, TREE_TABLE);
    leaf_writer_add(&leaves, key.rowid, fields, ARRAY_LEN(fields));
    hand_over_leaves(db, TABLE_CONFIG, &leaves);
    leaf_writer_fini(&leaves);
    key_sorter_add(&db->sorters[INDEX_CONFIG_ID], keys, 1, &work);
    buffer_free(&work);
}

/* The leaves of one span of an index. */
struct index_builder {
    struct pager *pager;
    const struct key_sorter *sorter;
    struct key_span span;
    const enum key_column *columns;
    struct leaf_writer writer;
    bool is_followed;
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
        field->integer = column == COLUMN_STEP     ? key->leading[0]
                         : column == COLUMN_RANK   ? key->leading[1]
                         : column == COLUMN_NUMBER ? key->leading[2]
                                                   : key->order;
    }
}

static void add_key(void *context, const struct index_key *key, bool is_last)
{
    struct index_builder *builder = context;
    struct field fields[INDEX_COLUMNS_MAX + 1];
    size_t count = 0;

    for (; builder->columns[count] != COLUMN_END; count++)
        set_key_field(&fields[count], key, builder->columns[count]);
    fields[count].kind = FIELD_INTEGER;
    fields[count++].integer = key->rowid;
    if (is_last && builder->is_followed)
        leaf_writer_hand_on(&builder->writer, fields, count);
    else
        leaf_writer_add(&builder->writer, 0, fields, count);
}

static void build_span(void *context, size_t index, unsigned worker)
{
    struct index_builder *builder = (struct index_builder *)context + index;

    (void)worker;
    leaf_writer_init(&builder->writer, builder->pager, TREE_INDEX);
    key_sorter_merge(builder->sorter, builder->span, add_key, builder);
    leaf_writer_flush(&builder->writer);
    leaf_writer_close(&builder->writer);
}

static uint32_t build_index(struct visdb *db, enum visdb_tree index, struct parallel *parallel)
{
    VECTOR(struct subtree) leaves = {0};
    struct key_span *spans;
    size_t count = key_sorter_cut(&db->sorters[index], SPAN_PAGES * db->pager.page_size, &spans);
    struct index_builder *builders = xcalloc(count + 1, sizeof *builders);

    for (size_t i = 0; i < count; i++) {
        builders[i] = (struct index_builder){&db->pager, &db->sorters[index], spans[i], visdb_index_columns[index],
                                             .is_followed = i + 1 < count};
    }
    parallel_for(parallel, count, build_span, builders);
    for (size_t i = 0; i < count; i++) {
        for (size_t leaf = 0; leaf < builders[i].writer.leaves.count; leaf++)
            VECTOR_PUSH(leaves, builders[i].writer.leaves.items[leaf]);
    }
    uint32_t root = btree_finish(&db->pager, TREE_INDEX, leaves.items, leaves.count);
    for (size_t i = 0; i < count; i++)
        leaf_writer_fini(&builders[i].writer);
    free(leaves.items);
    free(builders);
    free(spans);
    return root;
}

static int order_leaves(const void *a, const void *b)
{
    return ((const struct subtree *)a)->last_rowid < ((const struct subtree *)b)->last_rowid ? -1 : 1;
}

static uint32_t build_table(struct visdb *db, enum visdb_tree table)
{
    VECTOR_SORT(db->leaves[table], order_leaves);
    return btree_finish(&db->pager, TREE_TABLE, db->leaves[table].items, db->leaves[table].count);
}

static void build_tree(void *context, size_t turn, unsigned worker)
{
    struct visdb *db = context;
    /* The largest index starts first. */
    enum visdb_tree tree = (turn + INDEX_MATCH) % VISDB_TREE_COUNT;

    (void)worker;
    db->roots[tree] =
        visdb_schema[tree].kind == TREE_TABLE ? build_table(db, tree) : build_index(db, tree, db->parallel);
}

bool visdb_finish(struct visdb *db, const struct visdb_config *config, struct parallel *parallel, struct error *err)
{
    if (!visdb_check(db, err))
        return false;
    add_config(db, config);
    db->parallel = parallel;
    parallel_for(parallel, VISDB_TREE_COUNT, build_tree, db);
    pager_finish(&db->pager, visdb_schema, db->roots, VISDB_TREE_COUNT);
    staged_file_discard(db->scratch_file);
    return visdb_check(db, err) && staged_file_finish(db->file, err);
}
