/* An HTTP request through its route and, if it reads a result, through the reader of a small graph, table and survey.
 *
 * The input's lines are the method, the path, Host, Origin, and the query as JSON. The rest is the body. */
#include <sqlite3.h>
#include <stdlib.h>

#include "engine/view/survey_format.h"
#include "engine/view/view.h"
#include "proto/job_check.h"
#include "proto/verdict_request.h"
#include "server/http/route.h"
#include "server/submit_check.h"
#include "tests/support/scratch.h"

/* One file has the tables of a vis.db and of a survey. */
static const char sample[] =
    "PRAGMA synchronous = OFF; PRAGMA user_version = 2;"
    "CREATE TABLE tb_config AS SELECT 'compare' graph_type, 'summary' task, 2 micro_steps, 1 overflow_check;"
    "CREATE TABLE tb_stack AS SELECT 's' id, '[\"File a.py, line 1, in f, \\n x\"]' stack_info;"
    "CREATE TABLE tb_nodes AS SELECT column1 data_source, column2 node_order, column3 node_name, column4 up_node,"
    " column5 matched_node_link, column3 = 'a' node_type, 1 precision_index, NULL overflow_level, 0 micro_step_id,"
    " 's' stack_id, '' parallel_merge_info, '{\"nodes_info\": {\"1\": [\"0\", \"a\"]}}' matched_distributed, 0 "
    "modified,"
    " '{\"i\": {\"dtype\": \"f\", \"Max\": \"1.5\"}}' input_data, '{}' output_data, '' dump_data_dir, '' sub_nodes, 0 "
    "step, 0 rank"
    " FROM (VALUES ('NPU', 0, 'a', 'm', '[]'), ('NPU', 1, 'm', 'r', '[]'), ('NPU', 2, 'r', '', '[\"r\"]'),"
    " ('Bench', 0, 'a', 'n', '[]'), ('Bench', 1, 'n', 'r', '[]'), ('Bench', 2, 'r', '', '[\"r\"]'));" SURVEY_SCHEMA
    "INSERT INTO units (step, rank, is_sound, outline, measures, loss_error) VALUES (0, 0, 0, 1, 2, 0.5);"
    "INSERT INTO blobs VALUES (1, x'0100000000000000ffffffffffffffff0000000061'), (2, "
    "x'0000003fcdcccc3d0000000002000400')";

static void read_result(const struct route *route)
{
    static const char *database, *table;
    struct query query = {.parameters = route->parameters};
    struct view *view = view_create(NULL);

    if (!database) {
        sqlite3 *db;

        table = scratch_write("t.csv", STR("NPU Name,Bench Name,Max diff,Result\na,a,-1,error\n=b,N/A,Nan,pass\n"));
        sqlite3_open(database = scratch_path("g.vis.db"), &db);
        if (sqlite3_exec(db, sample, NULL, NULL, NULL) != SQLITE_OK)
            abort();
        sqlite3_close(db);
    }
    /* Never a file that the input names. */
    json_object_set_new(route->parameters, "file", json_string(strstr(route->read->name, "table") ? table : database));
    if (json_object_get(route->parameters, "survey"))
        json_object_set_new(route->parameters, "survey", json_string(database));
    view_answer(view, route->read->name, &query);
    buffer_free(&query.text);
    view_destroy(view);
}

static void submit(struct route *route)
{
    struct error err;

    if (!submit_check(route->call.submit, &err))
        job_check(route->call.submit->request, &err);
    Drift__JobRequest *derived = verdict_request(route->call.submit->request, &route->arena, &err);
    message_free(message_clone(derived ? &derived->base : &route->call.base));
}

static const char *take_line(struct arena *arena, struct str *input)
{
    size_t end = MIN(str_find(*input, STR("\n")), input->len);
    const char *line = arena_str(arena, str_slice(*input, 0, end)).data;

    *input = str_skip(*input, MIN(end + 1, input->len));
    return line;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct http_request request = {.body = {(const char *)data, size}, .has_session = size % 8 != 0};
    struct arena arena = {0};
    struct route route;
    struct error err;

    request.method = take_line(&arena, &request.body);
    request.path = take_line(&arena, &request.body);
    request.host = take_line(&arena, &request.body);
    request.origin = take_line(&arena, &request.body);
    request.origin = *request.origin ? request.origin : NULL;
    json_t *query = json_loads(take_line(&arena, &request.body), 0, NULL), *none = json_object();
    request.query = json_is_object(query) ? query : none;

    if (route_parse(&route, &request, "proxy, other", &err) == HTTP_OK) {
        if (route.action >= ACTION_SESSION && !request.has_session)
            abort();
        if (route.action == ACTION_READ)
            read_result(&route);
        else if (route.call.call_case == DRIFT__REQUEST__CALL_SUBMIT)
            submit(&route);
    }
    route_free(&route);
    json_decref(query);
    json_decref(none);
    arena_free(&arena);
    return 0;
}
