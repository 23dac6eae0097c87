/* routes.h - the answers behind view.c's table of routes. */
#pragma once

#include "engine/view/shelf.h"

typedef json_t *route_answer(struct view *view, struct query *query);

route_answer graph_overview, graph_children, graph_search, graph_node, graph_flow;
route_answer graph_match_by_hand, graph_unmatch_by_hand, graph_mapping;
route_answer table_rows, table_csv;
route_answer survey_overview, survey_curve, survey_heat, survey_one_op;

/* A node as a row of the tree shows it. */
json_t *node_to_json(const struct graph *graph, const struct node *node);
/* Among the parent's children on that page, or on all for -1: the place of the one that holds `inner`, or else 0. */
size_t child_position(const struct graph *graph, const struct node *parent, const struct node *inner, int64_t page);
/* Each step with its ranks. */
json_t *steps_to_json(const struct unit_id *units, size_t count);
