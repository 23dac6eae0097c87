/* The virtual pipeline merge. The second segment of a module's name is its chunk, and after the pipeline
 * merge each chunk holds its layers from all stages. The later chunks are folded into chunk 0. */
#include <stdlib.h>

#include "engine/formats/msprobe/labels.h"
#include "engine/graph/merge/merger.h"

/* A module of chunk 0 that is not part of any layer. */
struct wrapper {
    struct node *node;
    const struct node *top;
    bool holds_layers, is_in_container;
};

static struct str name_in_chunk(struct buffer *room, struct str name, size_t chunk)
{
    struct str digits = str_segment(name, 1);

    if (!str_is_digits(digits))
        return name;
    size_t start = (size_t)(digits.data - name.data);
    room->len = 0;
    buffer_add(room, str_slice(name, 0, start));
    buffer_add_int(room, (int64_t)chunk);
    buffer_add(room, str_skip(name, start + digits.len));
    return buffer_str(room);
}

static bool is_in_first_chunk(const struct node *node)
{
    return str_equal(str_segment(node->label, 1), STR("0"));
}

static struct node *namesake_in(struct merger *merger, const struct tree *graph, const struct node *node, size_t chunk)
{
    struct node *namesake = tree_find(graph, name_in_chunk(&merger->name, node->label, chunk));

    return namesake && namesake != node && namesake->in_tree ? namesake : NULL;
}

static bool holds_layers(const struct node *node)
{
    for (const struct node *child = node->first_child; child; child = child->next) {
        if (child->merge->is_split)
            return true;
    }
    return false;
}

/* A module whose name chunk 0 has already keeps its own chunk's. `number` is SIZE_MAX outside a layer. */
static void rename_into_first_chunk(struct merger *merger, struct tree *graph, struct node *top, size_t number)
{
    struct buffer renumbered = {0};

    for (struct node *node = top; node; node = subtree_next(top, node, node->type == NODE_MODULE)) {
        if (node->type != NODE_MODULE)
            continue;
        renumbered.len = 0;
        if (number != SIZE_MAX)
            name_add_renumbered(&renumbered, node->label, number);
        struct str name = name_in_chunk(&merger->name, renumbered.len ? buffer_str(&renumbered) : node->label, 0);
        if (!tree_find(graph, name))
            merger_rename(merger, graph, node, name);
    }
    buffer_free(&renumbered);
}

static bool runs_forward(const struct node *node)
{
    struct str stem;

    return name_split_call(node->label, FORWARD, &stem);
}

/* Those that chunk 0 has a module for stay, unless the node holds layers. */
static void take_children(const struct wrapper *wrapper, struct node *from)
{
    struct node *following = runs_forward(wrapper->node) ? NULL : wrapper->node->first_child;

    for (struct node *child = from->first_child, *next; child; child = next) {
        next = child->next;
        if (child->merge->absorber && !wrapper->holds_layers)
            continue;
        child->merge->is_visited = true;
        if (following)
            node_move_before(child, following);
        else
            node_move(child, wrapper->node);
    }
}

static void rename_taken_children(struct merger *merger, struct tree *graph, const struct wrapper *wrapper)
{
    bool is_forward = runs_forward(wrapper->node);
    struct layer_counter counter = {0};

    arena_reset(&merger->scratch);
    for (struct node *child = is_forward ? wrapper->node->first_child : wrapper->node->last_child; child;
         child = is_forward ? child->next : child->previous) {
        size_t number = node_is_layer(child) ? layer_counter_next(merger, &counter, child) : SIZE_MAX;

        if (child->merge->is_visited)
            rename_into_first_chunk(merger, graph, child, number);
        child->merge->is_visited = false;
    }
}

static void fold(struct merger *merger, struct tree *graph, const struct wrapper *wrapper)
{
    for (size_t chunk = 1; chunk < merger->chunk_count; chunk++) {
        struct node *namesake = namesake_in(merger, graph, wrapper->node, chunk);
        struct node *top = namesake_in(merger, graph, wrapper->top, chunk);

        if (!namesake || namesake->merge->absorber != wrapper->node)
            continue;
        take_children(wrapper, namesake);
        if (top && top->parent == graph->root)
            node_detach(top);
    }
    rename_taken_children(merger, graph, wrapper);
}

/* A later chunk's module is absorbed only if its parent is, so nothing can move into itself. */
static void absorb(struct merger *merger, const struct tree *graph, const struct wrapper *wrapper)
{
    struct node *node = wrapper->node;

    for (size_t chunk = 1; chunk < merger->chunk_count; chunk++) {
        struct node *namesake = namesake_in(merger, graph, node, chunk);

        if (!namesake)
            continue;
        if (!wrapper->is_in_container &&
            (namesake->parent == graph->root ? node == wrapper->top
                                             : namesake->parent->merge->absorber == node->parent))
            namesake->merge->absorber = node;
        /* One that is not absorbed stays in the tree and shows its values itself. */
        if (chunk == merger->chunk_count - 1 && namesake->merge->absorber == node)
            merger_take_values(merger, node, namesake, runs_forward(node));
    }
    for (size_t chunk = 1; chunk < merger->chunk_count; chunk++) {
        const struct node *namesake = namesake_in(merger, graph, node, chunk);

        if (namesake && namesake->merge->absorber == node)
            merger_take_alarms(merger, node, namesake);
    }
}

void chunks_merge(struct merger *merger, struct tree *graph)
{
    VECTOR(struct wrapper) wrappers = {0};

    tree_arrange(graph);
    bool *is_container = xcalloc(graph->count, sizeof *is_container); /* By order. */
    for (struct node *top = graph->root->first_child; top; top = top->next) {
        for (struct node *node = is_in_first_chunk(top) ? top : NULL; node;) {
            bool wraps =
                node->type == NODE_MODULE && !node->merge->is_split && !node->merge->is_moved && !node_is_layer(node);

            if (wraps) {
                is_container[node->order] = holds_layers(node);
                VECTOR_PUSH(wrappers,
                            (struct wrapper){node, top, is_container[node->order], is_container[node->parent->order]});
                absorb(merger, graph, &wrappers.items[wrappers.count - 1]);
            }
            node = subtree_next(top, node, wraps);
        }
    }
    for (size_t i = 0; i < wrappers.count; i++)
        fold(merger, graph, &wrappers.items[i]);
    free(is_container);
    free(wrappers.items);
}
