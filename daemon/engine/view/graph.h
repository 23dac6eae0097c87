/* graph.h - one step and rank of a vis.db, with both runs in one tree.
 *
 * The tree is the target's. A golden node that nothing matches joins it under its parent's match, behind the match of
 * the sibling before it. Each node keeps the parent of its own run as its recorded one.
 */
#pragma once

#include "base/parallel.h"
#include "engine/formats/visdb/vis_file.h"
#include "engine/view/survey.h"

enum { GRAPH_DEPTH_MAX = 1000 };

/* What the dashboard adds to a node. */
struct node_marks {
    const struct survey_op *op; /* NULL if no survey knows it. */
    uint32_t children, descendants;
    uint32_t causes, errors, unmatched; /* Among its descendants. */
    bool is_sought;
    bool has_unread_children; /* In a part. */
};

struct graph {
    struct unit_id unit;
    bool is_comparison;
    bool is_part; /* Its counts are then only of the nodes that it has. */
    struct vis_tree runs[SIDE_COUNT];
    struct tree *tree;
    struct node_marks *marks;           /* By a node's order. */
    struct node **node_of_op;           /* By the index in the survey that was joined; NULL for an op without a node. */
    const struct survey_unit *surveyed; /* The unit that was joined, or NULL. */
    uint64_t joined;                    /* The serial of that survey's unit, or 0. */
    char *sought; /* The last search. The page asks twice in a row, and again for each next hit. */
};

/* An absent step or rank fails with errno_value ENOENT. */
struct graph *graph_open(const struct vis_file *file, struct unit_id unit, struct parallel *parallel,
                         struct error *err);
/* As much as vis_trees_read_part() reads, which is quick however large the graph is. */
struct graph *graph_open_part(const struct vis_file *file, struct unit_id unit, enum side side, struct str label,
                              struct error *err);
/* Whether it has that node, or the root for an empty label, with all its children. */
bool graph_shows(const struct graph *graph, enum side side, struct str label);
/* Leaves NULL there, and takes NULL. */
void graph_close(struct graph **graph);

/* Gives the target's nodes their ops, by label, and counts again. It costs nothing while the unit stays the same.
 * `unit` may be NULL. */
void graph_join(struct graph *graph, const struct survey_unit *unit);

/* Marks the nodes that the search finds by their label, or by that of their match. */
void graph_seek(struct graph *graph, const char *words);

/* NULL if that run has no such node. */
struct node *graph_find(const struct graph *graph, enum side side, struct str label);

static inline enum side graph_side(const struct graph *graph, const struct node *node)
{
    return node->source == graph->tree ? SIDE_TARGET : SIDE_GOLDEN;
}

static inline bool graph_is_unmatched(const struct graph *graph, const struct node *node)
{
    return graph->is_comparison && !node->match;
}

/* A node and all below it lie in the tree's order from here up to its own place. */
static inline size_t graph_first_under(const struct graph *graph, const struct node *node)
{
    return node->order - graph->marks[node->order].descendants;
}

static inline bool graph_holds(const struct graph *graph, const struct node *top, const struct node *node)
{
    return node->order >= graph_first_under(graph, top) && node->order <= top->order;
}
