/* routes.h - the answers behind view.c's table of routes. */
#pragma once

#include "engine/view/shelf.h"

typedef json_t *route_answer(struct view *view, struct query *query);

route_answer graph_overview, graph_children, graph_search, graph_node, graph_flow;
route_answer graph_match_by_hand, graph_unmatch_by_hand, graph_mapping;
route_answer table_rows, table_csv;
route_answer survey_overview, survey_curve, survey_heat, survey_one_op;

/* A node as a row of the tree shows it. */
json_t *tree_node_to_json(const struct shown *tree, const struct tree_node *node);
