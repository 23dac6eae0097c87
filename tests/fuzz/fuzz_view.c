/* What the dashboard reads: the rows of a vis.db and of a survey, or a table. Every route is then asked about them.
 *
 * Each line of the input is a row: the initial of its table, and its cells, parted by tabs. SQLite's own file format is
 * left to SQLite's fuzzers. An input that starts with a capital is a CSV file. */
#include <sqlite3.h>
#include <stdlib.h>

#include "base/scan.h"
#include "engine/view/survey_format.h"
#include "engine/view/view.h"
#include "tests/support/scratch.h"

static const char schema[] =
    "PRAGMA user_version = 2;"
    "CREATE TABLE tb_config (graph_type, task, micro_steps INT, overflow_check INT);"
    "CREATE TABLE tb_stack (id, stack_info);"
    "CREATE TABLE tb_nodes (data_source, node_name, up_node, node_type, matched_node_link, precision_index REAL,"
    " input_data, output_data, stack_id, overflow_level, micro_step_id INT, parallel_merge_info, matched_distributed,"
    " modified INT, step INT, rank INT, node_order INT, dump_data_dir, sub_nodes);" SURVEY_SCHEMA;

/* Tensors are looked for in a folder that has none, and never in one that the input names. */
static const struct {
    char initial;
    const char *insert;
} tables[] = {
    {'c', "INSERT INTO tb_config VALUES (?, ?, ?, ?)"},
    {'s', "INSERT INTO tb_stack VALUES (?, ?)"},
    {'n', "INSERT INTO tb_nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ifnull(?, 0), ifnull(?, 0), ?,"
          " '/dev/null/tensors', '[1]')"},
    {'u', "INSERT INTO units VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"},
    {'b', "INSERT INTO blobs VALUES (?, from_hex(?))"},
    {'k', "INSERT INTO causes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"},
};

/* Any two characters make a byte. */
static void from_hex(sqlite3_context *context, int count, sqlite3_value **values)
{
    const unsigned char *text = sqlite3_value_text(values[0]);
    int size = sqlite3_value_bytes(values[0]) / 2;
    unsigned char *bytes = malloc((size_t)size + 1);

    (void)count;
    for (int i = 0; i < 2 * size; i++)
        bytes[i / 2] = (unsigned char)((i % 2 ? bytes[i / 2] << 4 : 0) | ((text[i] + (text[i] >> 6) * 9) & 15));
    sqlite3_result_blob(context, bytes, size, free);
}

static void insert_rows(sqlite3 *db, char initial, const char *sql, struct str rest)
{
    sqlite3_stmt *insert;

    if (sqlite3_prepare_v2(db, sql, -1, &insert, NULL) != SQLITE_OK)
        abort();
    while (rest.len) {
        struct str row = scan_until(&rest, '\n');

        if (!scan_prefix(&row, (struct str){&initial, 1}))
            continue;
        for (int column = 1; row.len; column++) {
            struct str cell = scan_until(&row, '\t');

            sqlite3_bind_text(insert, column, cell.len ? cell.data : NULL, (int)cell.len, SQLITE_STATIC);
        }
        sqlite3_step(insert);
        sqlite3_reset(insert);
        sqlite3_clear_bindings(insert);
    }
    sqlite3_finalize(insert);
}

static const char *write_database(struct str input)
{
    sqlite3 *db;
    sqlite3_int64 size;

    if (sqlite3_open(":memory:", &db) != SQLITE_OK || sqlite3_exec(db, schema, NULL, NULL, NULL) != SQLITE_OK)
        abort();
    sqlite3_create_function(db, "from_hex", 1, SQLITE_UTF8, NULL, from_hex, NULL, NULL);
    for (size_t i = 0; i < ARRAY_LEN(tables); i++)
        insert_rows(db, tables[i].initial, tables[i].insert, input);
    char *bytes = (char *)sqlite3_serialize(db, "main", &size, 0);
    const char *path = scratch_write("g.vis.db", (struct str){bytes, (size_t)size});
    sqlite3_free(bytes);
    sqlite3_close(db);
    return path;
}

/* Whatever the file holds, a route gives an answer or says why not. */
static void ask(struct view *view, const char *route, const json_t *parameters)
{
    struct query query = {.parameters = parameters};

    if (view_answer(view, route, &query) ? !query.text.len : !query.err.text[0])
        abort();
    buffer_free(&query.text);
}

static void ask_about_table(struct view *view, struct str input)
{
    json_t *parameters = json_pack("{ss}", "file", scratch_write("t.csv", input));

    ask(view, "table", parameters);
    json_object_set_new(parameters, "sort", json_string("Max diff"));
    json_object_set_new(parameters, "q", json_string("a"));
    ask(view, "table/csv", parameters);
    json_decref(parameters);
}

static void ask_about_graph(struct view *view, struct str input)
{
    static const char *const nodes[] = {"", "m", "a"};
    static const char *const of_a_node[] = {"graph/children", "graph/search", "graph/node",
                                            "graph/flow",     "graph/locate", "survey/op"};
    static const char *const of_the_file[] = {
        "graph",         "survey",      "survey/curve",  "survey/heat",   "survey/steps", "graph/first_error",
        "graph/unmatch", "graph/match", "graph/mapping", "graph/children"};
    const char *path = write_database(input);
    json_t *parameters =
        json_pack("{ss ss ss ss ss}", "file", path, "survey", path, "target", "m", "golden", "n", "children", "true");

    for (size_t i = 0; i < ARRAY_LEN(nodes); i++) {
        json_object_set_new(parameters, "node", json_string(nodes[i]));
        json_object_set_new(parameters, "op", json_string(nodes[i]));
        json_object_set_new(parameters, "call", json_string(nodes[i]));
        json_object_set_new(parameters, "quick", json_string("true"));
        struct view *quick = view_create(NULL);
        ask(quick, "graph/node", parameters);
        ask(quick, "graph/children", parameters);
        view_destroy(quick);
        json_object_del(parameters, "quick");
        for (size_t route = 0; route < ARRAY_LEN(of_a_node); route++)
            ask(view, of_a_node[route], parameters);
    }
    for (size_t route = 0; route < ARRAY_LEN(of_the_file); route++)
        ask(view, of_the_file[route], parameters);
    json_decref(parameters);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str input = {(const char *)data, size};
    struct view *view = view_create(NULL);

    if (size && data[0] >= 'A' && data[0] <= 'Z')
        ask_about_table(view, input);
    else
        ask_about_graph(view, input);
    view_destroy(view);
    return 0;
}
