#include "engine/view/vis_file.h"

#include <stdlib.h>

#include "engine/view/database.h"

static int64_t read_data_version(sqlite3 *db)
{
    struct error ignored;
    sqlite3_stmt *row = database_prepare(db, "PRAGMA data_version", &ignored);
    int64_t version = row && sqlite3_step(row) == SQLITE_ROW ? sqlite3_column_int64(row, 0) : -1;

    sqlite3_finalize(row);
    return version;
}

static enum dump_mode mode_of(struct str task)
{
    return str_equal(task, STR("summary")) ? MODE_STATISTICS
           : str_equal(task, STR("md5"))   ? MODE_MD5
           : str_equal(task, STR("all"))   ? MODE_TENSOR
                                           : MODE_STRUCTURE;
}

static bool read_config(struct vis_file *file, const char *path, struct error *err)
{
    sqlite3_stmt *row =
        database_prepare(file->db[0], "SELECT graph_type, task, micro_steps, overflow_check FROM tb_config", err);
    int code = row ? sqlite3_step(row) : SQLITE_ERROR;

    if (code == SQLITE_ROW) {
        file->is_comparison = str_equal(column_str(row, 0), STR("compare"));
        file->mode = mode_of(column_str(row, 1));
        file->micro_steps = MAX(sqlite3_column_int64(row, 2), 1);
        file->checks_overflow = sqlite3_column_int(row, 3) != 0;
    } else if (code == SQLITE_DONE) {
        error_set(err, "%s is incomplete: tb_config is empty; run its job again", path);
    } else if (row) {
        database_error(file->db[0], err);
    }
    sqlite3_finalize(row);
    return code == SQLITE_ROW;
}

/* Adds each value that the statement gives for the one before it. Each is one search in an index. */
static bool list_distinct(sqlite3 *db, const char *sql, int64_t step, json_t *list, struct error *err)
{
    sqlite3_stmt *next = database_prepare(db, sql, err);
    int code = SQLITE_ERROR;

    for (int64_t last = -1; next;) {
        sqlite3_bind_int64(next, 1, last);
        sqlite3_bind_int64(next, 2, step);
        code = sqlite3_step(next);
        if (code != SQLITE_ROW || sqlite3_column_int64(next, 0) <= last)
            break;
        last = sqlite3_column_int64(next, 0);
        json_array_append_new(list, json_integer(last));
        sqlite3_reset(next);
    }
    bool ok = code == SQLITE_ROW || code == SQLITE_DONE || (next && database_error(db, err));
    sqlite3_finalize(next);
    return ok;
}

/* From the rows, because msprobe's rank_list can leave ranks out. */
static bool list_units(struct vis_file *file, const char *path, struct error *err)
{
    if (!list_distinct(file->db[0], "SELECT step FROM tb_nodes WHERE step > ?1 ORDER BY step LIMIT 1", 0, file->steps,
                       err))
        return false;
    for (size_t i = 0; i < json_array_size(file->steps); i++) {
        json_array_append_new(file->ranks, json_array());
        if (!list_distinct(file->db[0], "SELECT rank FROM tb_nodes WHERE step = ?2 AND rank > ?1 ORDER BY rank LIMIT 1",
                           json_integer_value(json_array_get(file->steps, i)), json_array_get(file->ranks, i), err))
            return false;
    }
    file->first_unit.step = json_integer_value(json_array_get(file->steps, 0));
    file->first_unit.rank = json_integer_value(json_array_get(json_array_get(file->ranks, 0), 0));
    return json_array_size(file->steps) || error_set(err, "%s holds no graph; run its job again", path);
}

struct vis_file *vis_file_open(const char *path, struct error *err)
{
    static const char *const tables[] = {"tb_nodes", "tb_config", "tb_stack", NULL};
    struct vis_file *file = xcalloc(1, sizeof *file);
    bool ok = true;

    file->steps = json_array();
    file->ranks = json_array();
    for (size_t side = 0; ok && side < TREE_SIDES; side++)
        ok = (file->db[side] = database_open(path, "vis.db", tables, err)) != NULL;
    if (ok && read_config(file, path, err) && list_units(file, path, err)) {
        file->data_version = read_data_version(file->db[0]);
        return file;
    }
    vis_file_close(file);
    return NULL;
}

void vis_file_close(struct vis_file *file)
{
    if (!file)
        return;
    for (size_t side = 0; side < TREE_SIDES; side++)
        sqlite3_close(file->db[side]);
    json_decref(file->steps);
    json_decref(file->ranks);
    free(file);
}

bool vis_file_was_written(const struct vis_file *file)
{
    return read_data_version(file->db[0]) != file->data_version;
}

/* An empty cell or `null` leaves `json` as it is. */
static bool read_cell(sqlite3_stmt *row, int column, json_t **json)
{
    struct str text = column_str(row, column);
    json_t *read = column_json(row, column, json_typeof(*json));

    if (!read)
        return text.len == 0 || str_equal(text, STR("null"));
    json_decref(*json);
    *json = read;
    return true;
}

static bool read_record(const struct vis_file *file, const struct tree_node *node, struct vis_record *record,
                        struct error *err)
{
    static const char sql[] = "SELECT input_data, output_data, stack_info, parallel_merge_info, matched_distributed, "
                              "dump_data_dir FROM tb_nodes LEFT JOIN tb_stack ON tb_stack.id = stack_id "
                              "WHERE tb_nodes.rowid = ?";
    json_t **cells[] = {&record->input, &record->output, &record->stack, &record->merge, &record->links};

    *record = (struct vis_record){json_object(), json_object(), json_array(), json_array(), json_object(), NULL};
    if (!node)
        return true;
    sqlite3_stmt *row = database_prepare(file->db[0], sql, err);
    if (!row)
        return false;
    sqlite3_bind_int64(row, 1, node->rowid);
    bool ok = sqlite3_step(row) == SQLITE_ROW || database_error(file->db[0], err);
    for (int i = 0; ok && i < (int)ARRAY_LEN(cells); i++) {
        ok = read_cell(row, i, cells[i]) ||
             error_set(err, "%s is damaged: the %s of %.*s is not the JSON that it should be",
                       sqlite3_db_filename(file->db[0], "main"), sqlite3_column_name(row, i), STR_ARG(node->name));
    }
    if (ok)
        record->tensor_folder = xstrdup_str(column_str(row, ARRAY_LEN(cells)));
    sqlite3_finalize(row);
    return ok;
}

bool vis_records_read(const struct vis_file *file, const struct tree_node *const nodes[TREE_SIDES],
                      struct vis_record records[TREE_SIDES], struct error *err)
{
    bool ok = read_record(file, nodes[TREE_TARGET], &records[TREE_TARGET], err);

    return read_record(file, ok ? nodes[TREE_GOLDEN] : NULL, &records[TREE_GOLDEN], err) && ok;
}

void vis_records_free(struct vis_record records[TREE_SIDES])
{
    for (struct vis_record *record = records; record < records + TREE_SIDES; record++) {
        json_decref(record->input);
        json_decref(record->output);
        json_decref(record->stack);
        json_decref(record->merge);
        json_decref(record->links);
        free(record->tensor_folder);
    }
}

/* input_data holds inputs, weights and gradients, and only the key tells which. */
static enum section input_section(const struct tree_node *node, struct str key)
{
    if (str_contains(node->name, STR(".parameters_grad")))
        return SECTION_GRADIENTS;
    if (str_starts_with(key, node->name))
        return str_starts_with(str_skip(key, node->name.len), STR(".parameters.")) ? SECTION_PARAMETERS : SECTION_INPUT;
    return str_contains(key, STR(".parameters.")) ? SECTION_PARAMETERS : SECTION_INPUT;
}

/* Fills one side of `pairs` with a section's values, and returns their number. */
static size_t list_section(const struct tree_node *node, const struct vis_record *record, enum section section,
                           enum tree_side side, struct stored_value *pairs)
{
    json_t *values = section == SECTION_OUTPUT ? record->output : record->input, *fields;
    const char *key;
    size_t count = 0;

    json_object_foreach(values, key, fields)
    {
        if (json_is_object(fields) && (section == SECTION_OUTPUT || input_section(node, str_from(key)) == section)) {
            pairs[count].section = section;
            pairs[count].names[side] = key;
            pairs[count++].fields[side] = fields;
        }
    }
    return count;
}

struct stored_value *vis_records_pair(const struct tree_node *const nodes[TREE_SIDES],
                                      const struct vis_record records[TREE_SIDES], size_t *count)
{
    size_t room = 1;

    for (size_t side = 0; side < TREE_SIDES; side++)
        room += json_object_size(records[side].input) + json_object_size(records[side].output);
    struct stored_value *pairs = xcalloc(room, sizeof *pairs);
    *count = 0;
    for (enum section section = SECTION_INPUT; section <= SECTION_GRADIENTS; section++) {
        size_t longest = 0;

        for (enum tree_side side = TREE_TARGET; side < TREE_SIDES; side++) {
            size_t listed = nodes[side] ? list_section(nodes[side], &records[side], section, side, pairs + *count) : 0;

            longest = MAX(longest, listed);
        }
        *count += longest;
    }
    return pairs;
}
