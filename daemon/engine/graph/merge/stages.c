/* The pipeline merge. Each stage numbers its layers from 0 inside modules that all stages have. The later
 * stages' layers, and whatever else only one of them has, move into the first stage's modules. */
#include <stdlib.h>

#include "engine/graph/merge/statistics.h"

struct move {
    struct node *node, *parent;
};

struct pipeline {
    struct merger *merger;
    struct tree *const *stages;
    struct tree *head;
    struct node **namesakes; /* Of the node that is being visited, in the later stages. */
    size_t namesake_count;
    VECTOR(struct move) moves;
};

static void plan_move(struct pipeline *pipeline, struct node *node, struct node *parent)
{
    node->merge->is_moved = true;
    VECTOR_PUSH(pipeline->moves, (struct move){node, parent});
}

static bool find_namesakes(struct pipeline *pipeline, const struct node *node)
{
    const struct merger *merger = pipeline->merger;

    pipeline->namesake_count = 0;
    for (size_t stage = 1; stage < merger->stage_count; stage++) {
        struct node *namesake = tree_find(pipeline->stages[stage], node->label);

        /* Whatever lies under a module that nothing stands for moves whole. */
        if (namesake && namesake->in_tree && namesake->type == NODE_MODULE && !namesake->merge->is_moved &&
            namesake->parent->merge->absorber)
            pipeline->namesakes[pipeline->namesake_count++] = namesake;
    }
    return pipeline->namesake_count > 0;
}

struct differences {
    bool in_inputs, in_outputs;
};

static struct differences compare_with_namesakes(struct pipeline *pipeline, const struct node *node)
{
    struct merge_record record = *node->merge;
    struct node with_stages = *node;
    struct differences differences = {0};
    size_t count = pipeline->namesake_count + 1;

    record.peers = pipeline->namesakes;
    record.peer_count = pipeline->namesake_count;
    with_stages.merge = &record;
    const struct shard *shards = node_shards(&pipeline->merger->scratch, &with_stages);
    for (size_t i = 0; i < node->value_count; i++, shards += count) {
        if (shards_differ(shards, shards_mergeable(shards, count)))
            *(node->values[i].place->section == SECTION_OUTPUT ? &differences.in_outputs : &differences.in_inputs) =
                true;
    }
    return differences;
}

/* As "Module.blocks.3.Block.forward.0": a number that is neither the chunk's nor the call's. */
static bool is_in_a_list(struct str name)
{
    str_pop_first(&name);
    str_pop_first(&name);
    str_pop_last(&name);
    while (name.len) {
        if (str_is_digits(str_pop_first(&name)))
            return true;
    }
    return false;
}

/* Returns whether the node wraps the pipeline, so that its children are to be visited. */
static bool visit(struct pipeline *pipeline, struct node *node)
{
    struct merger *merger = pipeline->merger;

    if (node->type != NODE_MODULE || !find_namesakes(pipeline, node))
        return false;
    node->merge->is_split = node_is_layer(node) || is_in_a_list(node->label);
    for (size_t i = 0; i < pipeline->namesake_count; i++) {
        if (node->merge->is_split)
            plan_move(pipeline, pipeline->namesakes[i], node->parent);
        else
            pipeline->namesakes[i]->merge->absorber = node;
    }
    if (node->merge->is_split)
        return false;
    arena_reset(&merger->scratch);
    struct differences differences = compare_with_namesakes(pipeline, node);
    bool is_forward = str_contains(node->label, STR(".forward."));
    if (is_forward ? differences.in_outputs : differences.in_inputs && str_contains(node->label, STR(".backward.")))
        merger_take_values(merger, node, pipeline->namesakes[pipeline->namesake_count - 1], is_forward);
    for (size_t i = 0; i < pipeline->namesake_count; i++)
        merger_take_alarms(merger, node, pipeline->namesakes[i]);
    return true;
}

static bool has_layers_at_the_top(const struct tree *graph)
{
    for (const struct node *node = graph->root->first_child; node; node = node->next) {
        if (node_is_layer(node))
            return true;
    }
    return false;
}

/* What the visits have left. At the top it moves here only if layers lie there. */
static void move_the_rest(struct pipeline *pipeline)
{
    bool takes_top = has_layers_at_the_top(pipeline->head);

    for (size_t stage = 1; stage < pipeline->merger->stage_count; stage++) {
        const struct node *root = pipeline->stages[stage]->root;

        for (struct node *node = root->first_child; node;
             node = subtree_next(root, node, node->merge->absorber != NULL)) {
            if (node->merge->is_moved || node->merge->absorber || node->type == NODE_COLLECTION)
                continue;
            if (node->parent != root || takes_top)
                plan_move(pipeline, node, node->parent->merge->absorber);
        }
    }
}

/* By parent, then by stage, then as on their own rank. */
static int order_moves(const void *first, const void *second)
{
    const struct move *a = first, *b = second;

    if (a->parent != b->parent)
        return a->parent->merge->position < b->parent->merge->position ? -1 : 1;
    if (a->node->merge->stage != b->node->merge->stage)
        return a->node->merge->stage < b->node->merge->stage ? -1 : 1;
    return a->node->order < b->node->order ? -1 : 1;
}

static void attach(const struct move *moves, size_t count, bool is_forward)
{
    struct node *parent = moves->parent, *following = NULL;

    for (const struct move *move = moves; move < moves + count; move++) {
        if (!is_forward && (move == moves || move->node->merge->stage != move[-1].node->merge->stage))
            following = parent->first_child;
        if (following)
            node_move_before(move->node, following);
        else
            node_move(move->node, parent);
    }
}

static void rename_layer(struct pipeline *pipeline, struct node *layer, size_t number)
{
    struct merger *merger = pipeline->merger;

    for (struct node *node = layer; node; node = subtree_next(layer, node, true)) {
        if (node->type == NODE_API) {
            merger_tag(merger, pipeline->head, node);
            continue;
        }
        merger->name.len = 0;
        name_add_renumbered(&merger->name, node->label, number);
        merger_rename(merger, pipeline->head, node, buffer_str(&merger->name));
    }
}

/* At the top, the forward and backward calls of all micro-steps lie side by side, so a layer is counted once. */
static void rename_children(struct pipeline *pipeline, const struct node *parent, bool is_forward)
{
    struct merger *merger = pipeline->merger;
    struct layer_counter counter = {0};

    arena_reset(&merger->scratch);
    for (struct node *child = is_forward ? parent->first_child : parent->last_child; child;
         child = is_forward ? child->next : child->previous) {
        bool is_layer = node_is_layer(child);
        size_t number = is_layer ? layer_counter_next(merger, &counter, child) : 0;

        if (child->merge->stage == 0)
            continue;
        if (is_layer)
            rename_layer(pipeline, child, number);
        else
            merger_adopt(merger, pipeline->head, child);
    }
}

/* All nodes move before any is renamed, since one may come from inside another. */
static void place(struct pipeline *pipeline)
{
    struct move *moves = pipeline->moves.items;
    size_t count = pipeline->moves.count;

    if (count)
        qsort(moves, count, sizeof *moves, order_moves);
    for (size_t i = 0; i < count; i++)
        node_detach(moves[i].node);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && moves[end].parent == moves[first].parent)
            end++;
        bool is_forward = !str_contains(moves[first].parent->label, STR(".backward."));
        attach(moves + first, end - first, is_forward);
        rename_children(pipeline, moves[first].parent, is_forward);
    }
}

void stages_merge(struct merger *merger, struct tree *const *stages)
{
    struct pipeline pipeline = {.merger = merger, .stages = stages, .head = stages[0]};
    struct node *root = pipeline.head->root;

    pipeline.namesakes = ARENA_ARRAY(merger->arena, struct node *, merger->stage_count);
    for (size_t stage = 1; stage < merger->stage_count; stage++)
        stages[stage]->root->merge->absorber = root;
    for (struct node *node = root->first_child; node;)
        node = subtree_next(root, node, visit(&pipeline, node));
    move_the_rest(&pipeline);
    place(&pipeline);
    for (size_t stage = merger->stage_count; --stage > 0;)
        merger_adopt_leftovers(merger, pipeline.head, stages[stage]);
    free(pipeline.moves.items);
}
