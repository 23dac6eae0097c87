/* shelf.h - the files that a view has open: one of each kind, named by a query's parameters. */
#pragma once

#include <sys/stat.h>

#include "engine/view/graph.h"
#include "engine/view/query.h"
#include "engine/view/result_table.h"

struct view {
    struct parallel *parallel;
    struct vis_file *vis;
    struct graph *graph;
    struct result_table *table;
    struct survey *survey;
    struct stat vis_status, table_status, survey_status;
    uint64_t joined; /* The serial of the survey's unit that the tree is joined with; 0 for none. */
};

/* These return NULL, with the query's error set, on failure. What they return lasts until the next query. */

/* The parameter `file`. */
struct vis_file *shelf_vis_file(struct view *view, struct query *query);
struct result_table *shelf_table(struct view *view, struct query *query);
struct survey *shelf_survey(struct view *view, struct query *query, const char *parameter);

/* `file`, `step` and `rank`, joined with `survey` if that is given. */
struct graph *shelf_graph(struct view *view, struct query *query);
/* After a change to the file. */
void shelf_drop_graph(struct view *view);

/* The node of the merged tree that the parameter names, in the run that `side_parameter` names. The root if absent. */
struct node *shelf_node(const struct graph *graph, struct query *query, const char *parameter,
                        const char *side_parameter);
