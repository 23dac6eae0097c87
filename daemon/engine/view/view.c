#include "engine/view/view.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/topo/show.h"
#include "engine/view/routes.h"

/* Also remembers the file as it is now. */
static bool is_unchanged(const char *path, struct stat *seen)
{
    struct stat now = {0};
    bool same = stat(path, &now) == 0 && now.st_dev == seen->st_dev && now.st_ino == seen->st_ino &&
                now.st_size == seen->st_size && now.st_mtim.tv_sec == seen->st_mtim.tv_sec &&
                now.st_mtim.tv_nsec == seen->st_mtim.tv_nsec;

    *seen = now;
    return same;
}

static const char *query_path(struct query *query, const char *name)
{
    const char *path = query_text(query, name);

    return path[0] == '/' ? path : query_fail(query, FAULT_QUERY, "%s must be an absolute path", name);
}

static bool open_table(struct view *view, const char *path, struct query *query)
{
    if (!is_unchanged(path, &view->table_status) || !view->table) {
        result_table_destroy(view->table);
        view->table = result_table_load(path, &query->err);
    }
    return view->table != NULL;
}

static bool open_survey(struct view *view, const char *path, struct query *query)
{
    if (!is_unchanged(path, &view->survey_status) || !view->survey) {
        survey_close(view->survey);
        view->survey = survey_open(path, &query->err);
    }
    return view->survey != NULL;
}

static bool open_vis_file(struct view *view, const char *path, struct query *query)
{
    if (!is_unchanged(path, &view->vis_status) || !view->vis || vis_file_was_written(view->vis)) {
        graph_close(&view->graph);
        vis_file_close(view->vis);
        view->vis = vis_file_open(path, &query->err);
    }
    return view->vis != NULL;
}

/* A survey that lacks the graph's step or rank counts as none. */
static bool join_survey(struct view *view, struct query *query)
{
    const char *path = *query_text(query, "survey") ? query_path(query, "survey") : NULL;

    if (query->fault || (path && !open_survey(view, path, query)))
        return false;
    bool has_unit = path && survey_load_unit(view->survey, view->graph->unit, &query->err);

    graph_join(view->graph, has_unit ? view->survey : NULL);
    return !path || has_unit || query->err.errno_value == ENOENT;
}

static bool open_graph(struct view *view, const char *path, struct query *query)
{
    if (!open_vis_file(view, path, query))
        return false;
    struct unit_id unit = query_unit(query, view->vis->units.items[0]);

    if (!query->fault && (!view->graph || !unit_id_equal(view->graph->unit, unit))) {
        graph_close(&view->graph);
        view->graph = graph_open(view->vis, unit, view->parallel, &query->err);
    }
    return view->graph && join_survey(view, query);
}

static json_t *cluster_overview(struct view *view, struct query *query)
{
    struct arena arena = {0};
    const struct cluster *cluster = cluster_load(&arena, query_text(query, "file"), &query->err);

    (void)view;
    if (cluster)
        topo_show_json(&query->text, &arena, cluster);
    arena_free(&arena);
    return cluster ? json_null() : NULL;
}

static const struct view_route {
    const char *name;
    bool (*open)(struct view *view, const char *path, struct query *query);
    route_answer *answer;
} routes[] = {
    {"graph", open_vis_file, graph_overview},
    {"graph/children", open_graph, graph_children},
    {"graph/search", open_graph, graph_search},
    {"graph/node", open_graph, graph_node},
    {"graph/flow", open_graph, graph_flow},
    {"graph/match", open_graph, graph_match_by_hand},
    {"graph/unmatch", open_graph, graph_unmatch_by_hand},
    {"graph/mapping", open_graph, graph_mapping},
    {"table", open_table, table_rows},
    {"table/csv", open_table, table_csv},
    {"cluster", NULL, cluster_overview},
    {"survey", open_survey, survey_overview},
    {"survey/curve", open_survey, survey_curve},
    {"survey/heat", open_survey, survey_heat},
    {"survey/op", open_survey, survey_one_op},
};

static json_t *follow_route(struct view *view, const char *name, struct query *query)
{
    for (const struct view_route *route = routes; route < routes + ARRAY_LEN(routes); route++) {
        if (strcmp(name, route->name) != 0)
            continue;
        const char *path = query_path(query, "file");
        return path && (!route->open || route->open(view, path, query)) ? route->answer(view, query) : NULL;
    }
    return query_fail(query, FAULT_ABSENT, "there is no such route");
}

static int add_piece(const char *piece, size_t size, void *out)
{
    buffer_add_bytes(out, piece, size);
    return 0;
}

bool view_answer(struct view *view, const char *route, struct query *query)
{
    json_t *answer = follow_route(view, route, query);

    if (!answer && !query->fault)
        query->fault = query->err.errno_value == ENOENT ? FAULT_ABSENT : FAULT_FILE;
    /* Reals are measures to draw, so 7 digits are enough. Exact values travel as text. */
    if (!query->fault && !json_is_null(answer))
        json_dump_callback(answer, add_piece, &query->text, JSON_COMPACT | JSON_REAL_PRECISION(7));
    json_decref(answer);
    return !query->fault;
}

struct view *view_create(struct parallel *parallel)
{
    struct view *view = xcalloc(1, sizeof *view);

    view->parallel = parallel;
    return view;
}

void view_destroy(struct view *view)
{
    graph_close(&view->graph);
    vis_file_close(view->vis);
    result_table_destroy(view->table);
    survey_close(view->survey);
    free(view);
}
