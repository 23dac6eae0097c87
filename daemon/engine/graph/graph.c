#include "engine/graph/graph.h"

#include <stdlib.h>

#include "base/utf8.h"

void source_add_data_dir(struct buffer *out, const struct graph_source *source)
{
    if (source->dump->data_dir != DATA_DIR_SET)
        return;
    char *absolute = realpath(source->dump->folder, NULL);
    utf8_repair(out, str_from(absolute ? absolute : source->dump->folder));
    buffer_add(out, STR("/dump_tensor_data"));
    free(absolute);
}

struct graph *graph_create(struct arena *arena, const struct graph_source *source)
{
    struct graph *graph = ARENA_NEW(arena, struct graph);
    bool added;

    graph->arena = arena;
    graph->source = source;
    map_init(&graph->index, arena, source->construct->count + source->construct->count / 4);
    graph->root = graph_put(graph, STR("DefaultModel"), NODE_MODULE, &added);
    return graph;
}

struct node *graph_put(struct graph *graph, struct str name, enum node_type type, bool *added)
{
    struct map_entry *entry = map_put(&graph->index, name, added);

    if (*added) {
        struct node *node = entry->pointer = arena_alloc(graph->arena, sizeof *node);

        *node = (struct node){.name = name, .source = graph->source, .page = PAGE_NONE, .type = type};
        if (graph->last_created)
            graph->last_created->next_created = node;
        graph->last_created = node;
    }
    return entry->pointer;
}

void node_detach(struct node *node)
{
    if (!node->parent)
        return;
    *(node->previous ? &node->previous->next : &node->parent->first_child) = node->next;
    *(node->next ? &node->next->previous : &node->parent->last_child) = node->previous;
    node->parent = node->previous = node->next = NULL;
}

static void attach(struct node *node, struct node *parent, struct node *previous, struct node *next)
{
    node->parent = parent;
    node->previous = previous;
    node->next = next;
    *(previous ? &previous->next : &parent->first_child) = node;
    *(next ? &next->previous : &parent->last_child) = node;
}

void node_move(struct node *node, struct node *parent)
{
    node_detach(node);
    attach(node, parent, parent->last_child, NULL);
}

void node_move_before(struct node *node, struct node *sibling)
{
    node_detach(node);
    attach(node, sibling->parent, sibling->previous, sibling);
}

static struct node *first_leaf(struct node *node, uint32_t depth)
{
    for (node->depth = depth; node->first_child; node = node->first_child)
        node->first_child->depth = ++depth;
    return node;
}

static struct node *next_in_order(const struct node *node)
{
    return node->next ? first_leaf(node->next, node->depth) : node->parent;
}

void graph_arrange(struct graph *graph)
{
    for (size_t i = 0; i < graph->count; i++)
        graph->order[i]->in_tree = false;
    graph->count = 0;
    for (struct node *node = first_leaf(graph->root, 0); node; node = next_in_order(node))
        node->order = (uint32_t)graph->count++;
    graph->order = ARENA_ARRAY(graph->arena, struct node *, graph->count);
    for (struct node *node = first_leaf(graph->root, 0); node; node = next_in_order(node)) {
        node->in_tree = true;
        graph->order[node->order] = node;
    }
}
