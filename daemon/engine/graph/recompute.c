#include "engine/graph/recompute.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "engine/formats/msprobe/labels.h"

/* A first call of a module. */
struct original {
    const struct node *parent;
    struct original *next;
};

/* Forward and backward candidates each take a module's originals in turn. */
struct module {
    struct original *next_forward, *next_backward, *last;
};

struct candidate {
    struct node *node;
    struct module *module;
    bool is_forward;
};

static bool is_too_deep_for_the_top(struct str name)
{
    size_t segments = str_segment_count(name);
    bool in_chunk = str_is_digits(str_segment(name, 1));

    return segments > 7 || (segments == 7 && !(in_chunk && str_is_digits(str_segment(name, 3)))) ||
           (segments == 6 && !in_chunk);
}

static bool has_recompute_frame(const struct stack *stack)
{
    size_t frames_to_look_at = 0; /* For autograd, after a backward function. */

    for (size_t i = 0; stack && i < stack->frames.count; i++) {
        struct frame frame;

        if (!frame_parse(pyval_str(&stack->frames.items[i]), &frame))
            continue;
        if (str_equal(frame.function, STR("recompute_fn")) &&
            str_ends_with(frame.file, STR("torch/utils/checkpoint.py")))
            return true;
        if (frames_to_look_at && str_ends_with(frame.file, STR("torch/autograd/function.py")))
            return true;
        frames_to_look_at -= frames_to_look_at > 0;
        if (str_equal(frame.function, BACKWARD) || (str_equal(frame.function, STR("checkpoint_function_backward")) &&
                                                    str_contains(frame.file, STR("megatron"))))
            frames_to_look_at = 2;
    }
    return false;
}

static bool is_candidate(const struct graph *graph, const struct node *node, bool is_forward, struct buffer *room)
{
    struct str twin_name =
        name_with_direction(room, node->name, is_forward ? FORWARD : BACKWARD, is_forward ? BACKWARD : FORWARD);
    const struct node *twin = graph_find(graph, twin_name);

    if (node->type != NODE_MODULE || !twin || twin->parent != graph->root || !is_too_deep_for_the_top(node->name))
        return false;
    return graph->source->dump->framework != FRAMEWORK_PYTORCH ||
           has_recompute_frame((is_forward ? node : twin)->stack);
}

static void find_originals(const struct graph *graph, const struct map *modules, struct arena *scratch)
{
    for (const struct node *node = graph->root; node; node = node->next_created) {
        struct str stem;

        if (!node->parent || node->parent == graph->root || !name_split_call(node->name, FORWARD, &stem))
            continue;
        struct module *module = map_get(modules, stem);
        if (!module)
            continue;
        struct original *original = ARENA_NEW(scratch, struct original);
        original->parent = node->parent;
        if (module->last)
            module->last->next = original;
        else
            module->next_forward = module->next_backward = original;
        module->last = original;
    }
}

/* For each node of the tree, by its order, an ancestor; for a child of the root, itself. Climbing
 * through this union-find, not the parents, keeps many moves in a deep tree from taking quadratic time. */
static struct node **list_ancestors(struct graph *graph, struct arena *scratch)
{
    graph_arrange(graph);
    struct node **above = ARENA_ARRAY(scratch, struct node *, graph->count);
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->order[i];
        above[i] = node->depth > 1 ? node->parent : node;
    }
    return above;
}

static const struct node *topmost(struct node **above, const struct node *node)
{
    while (node->in_tree && above[node->order] != node) {
        struct node *up = above[node->order];
        node = above[node->order] = up->in_tree ? above[up->order] : up;
    }
    return node;
}

static void move_candidate(struct graph *graph, const struct candidate *candidate, struct node **above,
                           struct buffer *room)
{
    struct original **next =
        candidate->is_forward ? &candidate->module->next_forward : &candidate->module->next_backward;

    if (!*next)
        return;
    struct node *parent = graph_find(graph, name_with_direction(room, (*next)->parent->name, FORWARD, BACKWARD));
    *next = (*next)->next;
    if (parent && topmost(above, parent) != candidate->node) {
        node_move(candidate->node, parent);
        above[candidate->node->order] = parent;
    }
}

void graph_nest_recomputed(struct graph *graph)
{
    VECTOR(struct candidate) candidates = {0};
    struct arena scratch = {0};
    struct buffer room = {0};
    struct map modules;

    map_init(&modules, &scratch, 0);
    for (struct node *node = graph->root->first_child; node; node = node->next) {
        struct str stem;
        bool is_forward = name_split_call(node->name, FORWARD, &stem);

        if ((!is_forward && !name_split_call(node->name, BACKWARD, &stem)) ||
            !is_candidate(graph, node, is_forward, &room))
            continue;
        struct map_entry *entry = map_put(&modules, stem, NULL);
        if (!entry->pointer)
            entry->pointer = ARENA_NEW(&scratch, struct module);
        VECTOR_PUSH(candidates, (struct candidate){node, entry->pointer, is_forward});
    }
    if (candidates.count) {
        find_originals(graph, &modules, &scratch);
        struct node **above = list_ancestors(graph, &scratch);
        for (size_t i = 0; i < candidates.count; i++)
            move_candidate(graph, &candidates.items[i], above, &room);
    }
    free(candidates.items);
    buffer_free(&room);
    arena_free(&scratch);
}
