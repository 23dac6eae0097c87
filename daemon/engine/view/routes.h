/* routes.h - the answers behind view.c's table of routes, and the files that it opens for them. */
#pragma once

#include <sys/stat.h>

#include "engine/view/graph.h"
#include "engine/view/query.h"

struct view {
    struct parallel *parallel;
    struct vis_file *vis;
    struct graph *graph;
    struct result_table *table;
    struct survey *survey;
    struct stat vis_status, table_status, survey_status;
};

/* Returns NULL on failure. A route may fill query->text itself, and return json_null(). */
typedef json_t *route_answer(struct view *view, struct query *query);

route_answer graph_overview, graph_children, graph_search, graph_node, graph_flow, graph_first_error;
route_answer graph_match_by_hand, graph_unmatch_by_hand, graph_mapping;
route_answer table_rows, table_csv;
route_answer survey_overview, survey_curve, survey_heat, survey_one_op, survey_steps;

struct result_table *result_table_load(const char *path, struct error *err);
void result_table_destroy(struct result_table *table);

/* Each step with its ranks. */
json_t *steps_to_json(const struct unit_id *units, size_t count);
