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

/* `survey` is optional. NULL if it is absent, or cannot be read. */
static struct survey *asked_survey(struct view *view, struct query *query)
{
    const char *path = *query_text(query, "survey") ? query_path(query, "survey") : NULL;

    return path && open_survey(view, path, query) ? view->survey : NULL;
}

/* The head of the survey's unit, if the graph shows it merged with other ranks, and so lacks those; or UNIT_UNKNOWN. */
static int64_t merged_head(const struct view *view, struct unit_id id)
{
    const struct survey *survey = view->survey;
    const struct unit_id *unit = survey_find(survey, id);
    int64_t head = unit ? survey->heads.items[unit - survey->units.items] : UNIT_UNKNOWN, other = UNIT_UNKNOWN;

    for (size_t i = 0; head != UNIT_UNKNOWN && i < survey->units.count; i++)
        other =
            survey->heads.items[i] == head && survey->units.items[i].rank != head ? survey->units.items[i].rank : other;
    for (size_t i = 0; i < view->vis->units.count; i++)
        if (view->vis->units.items[i].rank == other)
            return UNIT_UNKNOWN;
    return head;
}

/* A survey that lacks the graph's step or rank counts as none. */
static bool join_survey(struct view *view, struct query *query)
{
    struct survey *survey = asked_survey(view, query);
    struct unit_id id = view->graph->unit;

    if (query->fault || (!survey && *query_text(query, "survey")))
        return false;
    const struct survey_unit *unit = !survey                            ? NULL
                                     : merged_head(view, id) == id.rank ? survey_load_merged(survey, id, &query->err)
                                                                        : survey_load(survey, id, &query->err);
    graph_join(view->graph, unit);
    return !survey || unit || query->err.errno_value == ENOENT;
}

/* With `may_be_part`, a quick question gets only the part of the graph around its node. */
static bool open_unit(struct view *view, const char *path, bool may_be_part, struct query *query)
{
    if (!open_vis_file(view, path, query))
        return false;
    struct unit_id unit = query_unit(query, view->vis->units.items[0]);
    bool is_quick = query_flag(query, "quick") && may_be_part;
    enum side side = strcmp(query_text(query, "side"), "golden") == 0 ? SIDE_GOLDEN : SIDE_TARGET;
    struct str label = str_from(query_text(query, "node"));
    const struct graph *graph = view->graph;

    if (!query->fault && (!graph || !unit_id_equal(graph->unit, unit) ||
                          (is_quick ? !graph_shows(graph, side, label) : graph->is_part))) {
        graph_close(&view->graph);
        view->graph = is_quick ? graph_open_part(view->vis, unit, side, label, &query->err)
                               : graph_open(view->vis, unit, view->parallel, &query->err);
    }
    return view->graph && join_survey(view, query);
}

static bool open_graph(struct view *view, const char *path, struct query *query)
{
    return open_unit(view, path, false, query);
}

static bool open_graph_part(struct view *view, const char *path, struct query *query)
{
    return open_unit(view, path, true, query);
}

/* Where the graph has a call of the survey. Only a merged graph has it under another rank or name. */
static json_t *graph_locate(struct view *view, struct query *query)
{
    struct survey *survey = asked_survey(view, query);
    struct unit_id id = query_unit(query, view->vis->units.items[0]);
    struct str name = str_from(query_text(query, "call"));

    if (query->fault || (!survey && *query_text(query, "survey")))
        return NULL;
    int64_t head = survey ? merged_head(view, id) : UNIT_UNKNOWN;
    const struct survey_unit *unit = head == UNIT_UNKNOWN ? NULL : survey_load(survey, id, &query->err);
    uint32_t position = unit ? survey_position(unit, name) : NO_INDEX;

    if (position != NO_INDEX && unit->ops[position].other_name.len)
        name = unit->ops[position].other_name;
    return json_pack("{sI so}", "rank", (json_int_t)(head == UNIT_UNKNOWN ? id.rank : head), "node", json_text(name));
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
    {"graph/children", open_graph_part, graph_children},
    {"graph/search", open_graph, graph_search},
    {"graph/node", open_graph_part, graph_node},
    {"graph/flow", open_graph, graph_flow},
    {"graph/match", open_graph, graph_match_by_hand},
    {"graph/unmatch", open_graph, graph_unmatch_by_hand},
    {"graph/mapping", open_vis_file, graph_mapping},
    {"graph/locate", open_vis_file, graph_locate},
    {"graph/first_error", open_vis_file, graph_first_error},
    {"table", open_table, table_rows},
    {"table/csv", open_table, table_csv},
    {"cluster", NULL, cluster_overview},
    {"survey", open_survey, survey_overview},
    {"survey/curve", open_survey, survey_curve},
    {"survey/heat", open_survey, survey_heat},
    {"survey/op", open_survey, survey_one_op},
    {"survey/steps", open_survey, survey_steps},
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
