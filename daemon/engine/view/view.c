#include "engine/view/view.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/topo/show.h"
#include "engine/view/routes.h"

static json_t *cluster_overview(struct view *view, struct query *query)
{
    struct arena arena = {0};
    const char *path = query_path(query, "file");
    const struct cluster *cluster = path ? cluster_load(&arena, path, &query->err) : NULL;

    (void)view;
    if (cluster)
        topo_show_json(&query->text, &arena, cluster);
    arena_free(&arena);
    return cluster ? json_null() : NULL;
}

static const struct view_route routes[] = {
    {"graph", graph_overview},
    {"graph/children", graph_children},
    {"graph/search", graph_search},
    {"graph/node", graph_node},
    {"graph/flow", graph_flow},
    {"graph/match", graph_match_by_hand},
    {"graph/unmatch", graph_unmatch_by_hand},
    {"graph/mapping", graph_mapping},
    {"table", table_rows},
    {"table/csv", table_csv},
    {"cluster", cluster_overview},
    {"survey", survey_overview},
    {"survey/curve", survey_curve},
    {"survey/heat", survey_heat},
    {"survey/op", survey_one_op},
};

const struct view_route *view_route_find(struct str name)
{
    for (size_t i = 0; i < ARRAY_LEN(routes); i++) {
        if (str_equal(name, str_from(routes[i].name)))
            return &routes[i];
    }
    return NULL;
}

struct view *view_create(struct parallel *parallel)
{
    struct view *view = xcalloc(1, sizeof *view);

    view->parallel = parallel;
    return view;
}

void view_destroy(struct view *view)
{
    graph_close(view->graph);
    vis_file_close(view->vis);
    result_table_destroy(view->table);
    survey_close(view->survey);
    free(view);
}

bool view_answer(struct view *view, const struct view_route *route, struct query *query)
{
    json_t *answer = route->answer(view, query);

    if (answer && !json_is_null(answer))
        buffer_add_json(&query->text, answer);
    if (!answer && query->fault == FAULT_FILE && query->err.errno_value == ENOENT)
        query->fault = FAULT_ABSENT;
    json_decref(answer);
    return answer != NULL;
}
