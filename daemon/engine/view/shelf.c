#include "engine/view/shelf.h"

#include <errno.h>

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

void shelf_drop_graph(struct view *view)
{
    graph_close(view->graph);
    view->graph = NULL;
}

struct vis_file *shelf_vis_file(struct view *view, struct query *query)
{
    const char *path = query_path(query, "file");

    if (!path)
        return NULL;
    if (!is_unchanged(path, &view->vis_status) || !view->vis || vis_file_was_written(view->vis)) {
        shelf_drop_graph(view);
        vis_file_close(view->vis);
        view->vis = vis_file_open(path, &query->err);
    }
    return view->vis;
}

struct result_table *shelf_table(struct view *view, struct query *query)
{
    const char *path = query_path(query, "file");

    if (!path)
        return NULL;
    if (!is_unchanged(path, &view->table_status) || !view->table) {
        result_table_destroy(view->table);
        view->table = result_table_load(path, &query->err);
    }
    return view->table;
}

struct survey *shelf_survey(struct view *view, struct query *query, const char *parameter)
{
    const char *path = query_path(query, parameter);

    if (!path)
        return NULL;
    if (!is_unchanged(path, &view->survey_status) || !view->survey) {
        survey_close(view->survey);
        view->survey = survey_open(path, &query->err);
    }
    return view->survey;
}

static bool join_survey(struct view *view, struct query *query, bool is_new)
{
    const struct survey_unit *unit = NULL;

    if (*query_text(query, "survey")) {
        struct survey *survey = shelf_survey(view, query, "survey");

        if (!survey)
            return false;
        unit = survey_load_unit(survey, view->graph->unit, &query->err);
        if (!unit && query->err.errno_value != ENOENT)
            return false;
    }
    if (is_new || view->joined != (unit ? unit->serial : 0))
        graph_join(view->graph, unit);
    view->joined = unit ? unit->serial : 0;
    return true;
}

struct graph *shelf_graph(struct view *view, struct query *query)
{
    struct vis_file *file = shelf_vis_file(view, query);

    if (!file)
        return NULL;
    struct unit_id unit = file->units.items[0];
    if (!query_number(query, "step", 0, INT64_MAX, &unit.step) ||
        !query_number(query, "rank", 0, INT64_MAX, &unit.rank))
        return NULL;
    bool is_new = !view->graph || view->graph->unit.step != unit.step || view->graph->unit.rank != unit.rank;
    if (is_new) {
        shelf_drop_graph(view);
        view->graph = graph_open(file, unit, view->parallel, &query->err);
    }
    if (view->graph && !join_survey(view, query, is_new))
        shelf_drop_graph(view);
    return view->graph;
}

struct node *shelf_node(const struct graph *graph, struct query *query, const char *parameter,
                        const char *side_parameter)
{
    static const char *const sides[] = {[SIDE_TARGET] = "target", [SIDE_GOLDEN] = "golden", NULL};
    const char *name = query_text(query, parameter);
    unsigned side;

    if (!query_choice(query, side_parameter, sides, &side))
        return NULL;
    struct node *node = *name ? graph_find(graph, side, str_from(name)) : graph->tree->root;
    if (node && graph_side(graph, node) == SIDE_GOLDEN && node->match)
        node = node->match;
    if (node)
        return node;
    query_fail(query, FAULT_ABSENT, "this graph has no node %s", name);
    return NULL;
}
