/* graph.h - the calls of one run as a tree of modules and APIs.
 *
 * A node points into the dump that it came from, and nothing ties the nodes of one graph to one dump,
 * so nodes may be moved between graphs, renamed or given other values. One thread changes a graph at
 * a time. It lives as long as its arena and its sources.
 */
#pragma once

#include "engine/formats/msprobe/construct.h"
#include "engine/formats/msprobe/stacks.h"
#include "engine/job/summary.h"
#include "engine/model/dump.h"

/* The files of one rank. */
struct graph_source {
    const struct dump *dump;
    const struct construct *construct;
    const struct stacks *stacks;
    int64_t rank;
};

/* Appends where its tensors are now, if the dump names a place: that is one on the machine which wrote it. */
void source_add_data_dir(struct buffer *out, const struct graph_source *source);

/* The numbers are those of the file. */
enum node_type { NODE_MODULE = 0, NODE_API = 1, NODE_COLLECTION = 9 };

enum overflow_level { OVERFLOW_NONE, OVERFLOW_MEDIUM, OVERFLOW_HIGH, OVERFLOW_CRITICAL };

enum { PAGE_NONE = -1 };

struct node {
    struct str name;
    struct node *parent, *first_child, *last_child, *previous, *next;
    struct node *next_created;

    const struct graph_source *source;
    const struct call *op; /* NULL if the dump has none for it. */
    /* Its parameters, by section. No parameter_key() repeats. */
    const struct value *values;
    size_t value_count;
    const struct stack *stack;  /* NULL for none. */
    struct merge_record *merge; /* NULL unless ranks were merged (merge/members.h). */

    struct node *match;       /* In the other graph. */
    struct linked_call *call; /* What links it to other ranks, or NULL. */
    int64_t page;
    uint32_t order, depth; /* These and `in_tree` are set by graph_arrange(). */
    enum node_type type;
    enum overflow_level overflow;
    enum verdict verdict;
    bool is_judged, in_tree;
};

struct graph {
    struct arena *arena;
    const struct graph_source *source; /* The root's. */
    struct node *root, *last_created;  /* The root is the first. */
    struct map index;
    /* The nodes that the root reaches, children before their parent. */
    struct node **order;
    size_t count;
};

/* Holds just the root. */
struct graph *graph_create(struct arena *arena, const struct graph_source *source);

static inline struct node *graph_find(const struct graph *graph, struct str name)
{
    return map_get(&graph->index, name);
}

/* The node of that name. A new one has no parent and no content, and keeps `name` without a copy. */
struct node *graph_put(struct graph *graph, struct str name, enum node_type type, bool *added);

static inline bool node_is_distributed(const struct node *node)
{
    return str_starts_with(node->name, STR("Distributed"));
}

/* Takes it, with all below it, out of the tree. */
void node_detach(struct node *node);
/* Makes it the last child of `parent`, taking it from where it was. */
void node_move(struct node *node, struct node *parent);
/* The same, in front of `sibling`. */
void node_move_before(struct node *node, struct node *sibling);

/* Fills `order` from the tree as it now stands. */
void graph_arrange(struct graph *graph);
