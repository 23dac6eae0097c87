#include "engine/formats/visdb/vis_file.h"

#include <stdlib.h>

#include "base/json_text.h"
#include "engine/formats/msprobe/labels.h"

enum {
    AT_ROWID,
    AT_NAME,
    AT_TYPE,
    AT_PARENT,
    AT_VERDICT,
    AT_OVERFLOW,
    AT_PAGE,
    AT_LINK,
    AT_EDITED,
    AT_INPUT,
    AT_OUTPUT,
    AT_ORDER,
    AT_HAS_CHILDREN,
};

#define NODE_COLUMNS \
    "SELECT rowid, node_name, node_type, up_node, precision_index, overflow_level, micro_step_id, matched_node_link, " \
    "modified, input_data, output_data"
#define OF_RUN " FROM tb_nodes WHERE step = ? AND rank = ? AND data_source = ?"
#define SELECT_PART NODE_COLUMNS ", node_order, length(sub_nodes) > 2" OF_RUN

static bool read_config(struct vis_file *file, struct error *err)
{
    struct sql_rows rows =
        sql_open(file->db[0], "SELECT graph_type, task, micro_steps, overflow_check FROM tb_config", "");

    if (sql_next(&rows)) {
        struct str task = column_str(rows.row, 1);

        file->is_comparison = str_equal(column_str(rows.row, 0), STR("compare"));
        file->mode = str_equal(task, STR("summary")) ? MODE_STATISTICS
                     : str_equal(task, STR("md5"))   ? MODE_MD5
                     : str_equal(task, STR("all"))   ? MODE_TENSOR
                                                     : MODE_STRUCTURE;
        file->page_count = MAX(sqlite3_column_int64(rows.row, 2), 1);
        file->checks_overflow = sqlite3_column_int(rows.row, 3) != 0;
    }
    return sql_close(&rows, err) &&
           (file->page_count || error_set(err, "%s is incomplete: tb_config is empty; run its job again", file->path));
}

/* From the rows, because msprobe's rank_list can leave ranks out. Each is one search in an index. */
static bool list_units(struct vis_file *file, struct error *err)
{
    static const char sql[] = "SELECT step, rank FROM (SELECT step, rank FROM tb_nodes WHERE step = ?1 AND rank > ?2 "
                              "ORDER BY rank LIMIT 1) UNION ALL SELECT step, rank FROM (SELECT step, rank FROM "
                              "tb_nodes WHERE step > ?1 AND rank >= 0 ORDER BY step, rank LIMIT 1)";

    for (struct unit_id last = {0, -1};;) {
        struct sql_rows rows = sql_open(file->db[0], sql, "ii", last.step, last.rank);
        struct unit_id next = last;

        if (sql_next(&rows))
            next = (struct unit_id){sqlite3_column_int64(rows.row, 0), sqlite3_column_int64(rows.row, 1)};
        if (!sql_close(&rows, err))
            return false;
        if (next.step < last.step || (next.step == last.step && next.rank <= last.rank))
            return file->units.count || error_set(err, "%s holds no graph; run its job again", file->path);
        VECTOR_PUSH(file->units, last = next);
    }
}

struct vis_file *vis_file_open(const char *path, struct error *err)
{
    static const char *const tables[] = {"tb_nodes", "tb_config", "tb_stack", NULL};
    struct vis_file *file = xcalloc(1, sizeof *file);

    if ((file->db[0] = database_open(path, "vis.db", tables, err)) &&
        (file->db[1] = database_open(path, "vis.db", tables, err))) {
        file->path = sqlite3_db_filename(file->db[0], "main");
        file->data_version = database_number(file->db[0], "PRAGMA data_version");
        if (read_config(file, err) && list_units(file, err))
            return file;
    }
    vis_file_close(file);
    return NULL;
}

void vis_file_close(struct vis_file *file)
{
    if (!file)
        return;
    for (size_t side = 0; side < SIDE_COUNT; side++)
        sqlite3_close(file->db[side]);
    free(file->units.items);
    free(file);
}

bool vis_file_was_written(const struct vis_file *file)
{
    return database_number(file->db[0], "PRAGMA data_version") != file->data_version;
}

enum verdict stored_notes_verdict(struct str text)
{
    const struct str mark = STR("\"note: ");
    unsigned notes = 0;

    for (size_t at; (at = str_find(text, mark)) != STR_NOT_FOUND;) {
        text = str_skip(text, at + mark.len);
        notes |= notes_named_in(str_slice(text, 0, MIN(str_find(text, STR("\"")), text.len)));
    }
    return notes_verdict(notes);
}

static enum verdict read_verdict(sqlite3_stmt *row)
{
    double index = sqlite3_column_double(row, AT_VERDICT);
    enum verdict verdict = index < 0.3 ? VERDICT_PASS : index < 0.6 ? VERDICT_WARNING : VERDICT_ERROR;

    for (int column = AT_INPUT; verdict != VERDICT_ERROR && column <= AT_OUTPUT; column++) {
        struct str text = column_str(row, column);
        /* A message's quotes are escaped, and nearly all cells have no backslash, which is quick to see. */
        enum verdict least = text.len && memchr(text.data, '\\', text.len) ? stored_notes_verdict(text) : VERDICT_PASS;

        verdict = MAX(verdict, least);
    }
    return verdict;
}

static enum overflow_level read_overflow(struct str text)
{
    enum overflow_level level = OVERFLOW_CRITICAL;

    while (level > OVERFLOW_MEDIUM && !str_equal(text, overflow_names[level]))
        level--;
    return text.len ? level : OVERFLOW_NONE;
}

/* The last name in matched_node_link. Without escapes it needs no parser, which would be most of the loading time. */
static struct str read_match(struct arena *arena, sqlite3_stmt *row, struct str own_label)
{
    struct str text = column_str(row, AT_LINK), label = {0};
    const char *end = text.len ? memrchr(text.data, '"', text.len) : NULL;
    const char *start = end ? memrchr(text.data, '"', (size_t)(end - text.data)) : NULL;
    json_t *path = start && memchr(text.data, '\\', text.len) ? column_json(row, AT_LINK, JSON_ARRAY) : NULL;

    if (path)
        label = json_str(json_array_get(path, json_array_size(path) - 1));
    else if (start)
        label = (struct str){start + 1, (size_t)(end - start - 1)};
    label = str_equal(label, own_label) ? own_label : arena_str(arena, label);
    json_decref(path);
    return label;
}

static void read_row(struct vis_tree *out, struct map *callees, enum side side, sqlite3_stmt *row)
{
    struct node *node = tree_node_labelled(out->tree, callees, column_str(row, AT_NAME));
    struct node *parent = out->rows.count ? out->rows.items[out->rows.count - 1].node->recorded_parent : NULL;
    struct str parent_label = column_str(row, AT_PARENT);
    int type = sqlite3_column_int(row, AT_TYPE);

    if (!parent || !str_equal(parent->label, parent_label))
        parent = parent_label.len ? tree_node_labelled(out->tree, callees, parent_label) : NULL;
    if (!parent)
        out->tree->root = node;
    node->recorded_parent = parent;
    node->row = sqlite3_column_int64(row, AT_ROWID);
    node->type = type == 1 ? NODE_API : type == 9 ? NODE_COLLECTION : NODE_MODULE;
    node->is_listed = true;
    node->is_dumped = MAX(column_str(row, AT_INPUT).len, column_str(row, AT_OUTPUT).len) > strlen("null");
    node->is_judged = side == SIDE_TARGET && sqlite3_column_type(row, AT_VERDICT) != SQLITE_NULL;
    node->verdict = node->is_judged ? read_verdict(row) : VERDICT_PASS;
    node->overflow = read_overflow(column_str(row, AT_OVERFLOW));
    node->is_edited = sqlite3_column_int(row, AT_EDITED) != 0;
    node->page = sqlite3_column_int(row, AT_PAGE);
    VECTOR_PUSH(
        out->rows,
        (struct vis_row){node, .match = side == SIDE_TARGET ? read_match(&out->arena, row, node->label) : STR("")});
}

static void begin_tree(struct vis_tree *out, struct map *callees)
{
    static const struct dump no_values;

    out->tree = tree_create(&out->arena, &no_values);
    map_init(callees, &out->arena, 0);
}

bool vis_tree_read(const struct vis_file *file, struct unit_id unit, enum side side, struct vis_tree *out,
                   struct error *err)
{
    struct sql_rows rows = sql_open(file->db[side], NODE_COLUMNS OF_RUN " ORDER BY node_order", "iis", unit.step,
                                    unit.rank, vis_source(side));
    struct map callees;

    begin_tree(out, &callees);
    while (out->rows.count <= VIS_NODES_MAX && sql_next(&rows))
        read_row(out, &callees, side, rows.row);
    return sql_close(&rows, err) &&
           (out->rows.count <= VIS_NODES_MAX || error_set(err, "a graph has more than %d nodes", VIS_NODES_MAX));
}

struct part_reader {
    const struct vis_file *file;
    struct unit_id unit;
    struct vis_tree *runs;
    struct map callees[SIDE_COUNT];
    size_t linked[SIDE_COUNT]; /* The rows before these have their parents and partners. */
    struct error *err;
};

static bool is_read(const struct vis_tree *run, struct str label)
{
    const struct node *node = tree_find(run->tree, label);

    return node && node->is_listed;
}

/* The query takes the label as its last parameter, if it has one. */
static bool read_rows(struct part_reader *reader, enum side side, const char *sql, struct str label)
{
    struct vis_tree *run = &reader->runs[side];
    struct sql_rows rows = sql_open(reader->file->db[0], sql, label.len ? "iiss" : "iis", reader->unit.step,
                                    reader->unit.rank, vis_source(side), label);

    while (run->rows.count <= VIS_NODES_MAX && sql_next(&rows)) {
        if (is_read(run, column_str(rows.row, AT_NAME)))
            continue;
        read_row(run, &reader->callees[side], side, rows.row);
        struct vis_row *row = &run->rows.items[run->rows.count - 1];
        row->match = side == SIDE_GOLDEN ? read_match(&run->arena, rows.row, row->node->label) : row->match;
        row->order = (uint32_t)sqlite3_column_int64(rows.row, AT_ORDER);
        row->has_unread_children = sqlite3_column_int(rows.row, AT_HAS_CHILDREN) != 0;
    }
    return sql_close(&rows, reader->err);
}

static bool read_named(struct part_reader *reader, enum side side, struct str label)
{
    return !label.len || is_read(&reader->runs[side], label) ||
           read_rows(reader, side, SELECT_PART " AND node_name = ?", label);
}

static bool read_linked(struct part_reader *reader)
{
    for (enum side side;
         (side = reader->linked[SIDE_TARGET] < reader->runs[SIDE_TARGET].rows.count ? SIDE_TARGET : SIDE_GOLDEN),
         reader->linked[side] < reader->runs[side].rows.count;) {
        struct vis_row row = reader->runs[side].rows.items[reader->linked[side]++];
        const struct node *parent = row.node->recorded_parent;

        if ((parent && !read_named(reader, side, parent->label)) ||
            (reader->file->is_comparison && !read_named(reader, !side, row.match)))
            return false;
    }
    return true;
}

static int compare_orders(const void *first, const void *second)
{
    return COMPARE(((const struct vis_row *)first)->order, ((const struct vis_row *)second)->order);
}

bool vis_trees_read_part(const struct vis_file *file, struct unit_id unit, enum side side, struct str label,
                         struct vis_tree out[SIDE_COUNT], struct error *err)
{
    struct part_reader reader = {file, unit, out, .err = err};
    bool ok = true;

    /* A root comes last. */
    for (enum side each = 0; each < SIDE_COUNT; each++) {
        begin_tree(&out[each], &reader.callees[each]);
        ok = ok && ((each == SIDE_GOLDEN && !file->is_comparison) ||
                    read_rows(&reader, each, SELECT_PART " ORDER BY node_order DESC LIMIT 1", STR("")));
    }
    ok = ok && ((side == SIDE_GOLDEN && !file->is_comparison) || read_named(&reader, side, label)) &&
         read_linked(&reader);
    for (enum side each = 0; each < SIDE_COUNT; each++) {
        for (size_t i = 0; ok && i < reader.linked[each]; i++) {
            struct vis_row *row = &out[each].rows.items[i];

            row->has_unread_children = false;
            ok = !row->node->label.len || read_rows(&reader, each, SELECT_PART " AND up_node = ?", row->node->label);
        }
    }
    ok = ok && read_linked(&reader);
    for (enum side each = 0; each < SIDE_COUNT; each++)
        if (out[each].rows.count)
            qsort(out[each].rows.items, out[each].rows.count, sizeof *out[each].rows.items, compare_orders);
    return ok;
}

static int64_t ask_number(const struct vis_file *file, struct unit_id unit, const char *sql)
{
    struct sql_rows rows = sql_open(file->db[0], sql, "iis", unit.step, unit.rank, vis_source(SIDE_TARGET));
    int64_t number = sql_next(&rows) ? sqlite3_column_int64(rows.row, 0) : 0;

    sql_close(&rows, &(struct error){0});
    return number;
}

int64_t vis_node_count(const struct vis_file *file, struct unit_id unit)
{
    return ask_number(file, unit, "SELECT max(node_order) + 1" OF_RUN);
}

bool vis_has_own_matches(const struct vis_file *file, struct unit_id unit)
{
    /* The + keeps SQLite from the index of runs, by which it would read every row. */
    return ask_number(file, unit,
                      "SELECT 1 FROM tb_nodes WHERE step = ? AND rank = ? AND modified = 1 AND "
                      "length(matched_node_link) > 2 AND +data_source = ? LIMIT 1");
}

bool vis_add_first_error(struct buffer *out, const struct vis_file *file, struct unit_id unit, int64_t reach,
                         struct error *err)
{
    static const char sql[] =
        "SELECT node_name" OF_RUN " AND node_order < ? AND precision_index >= 0.6 AND node_type != 9 "
        "ORDER BY node_order LIMIT 1";
    struct sql_rows rows = sql_open(file->db[0], sql, "iisi", unit.step, unit.rank, vis_source(SIDE_TARGET), reach);

    if (sql_next(&rows))
        buffer_add(out, column_str(rows.row, 0));
    return sql_close(&rows, err);
}
