/* Each call of the first module at the top starts a micro-batch, and a backward call belongs to that of its forward
 * call. A call that tells nothing of its pass belongs to that of the call before it. */
#include "engine/infer/structure.h"

struct chunk {
    const struct callee *first_module;
    uint32_t micro_batch;
};

/* A backward call without results never ends in the dumper's eyes, and so adopts the next forward pass. A module that
 * was at the top before, and repeats nothing, shows where that begins. */
static void find_outermost(struct tree *tree, struct arena *scratch)
{
    bool *was_at_top = ARENA_ARRAY(scratch, bool, tree->callee_count),
         *has_ended = ARENA_ARRAY(scratch, bool, tree->node_count);

    for (size_t i = 0; i < tree->count; i++)
        tree->order[i]->is_outermost = tree->order[i]->parent == tree->root;
    for (struct node *node = tree->nodes; node < tree->nodes + tree->dump->call_count; node++) {
        const struct callee *callee = node->call->callee;

        if (!node->in_tree || node->call->phase != PHASE_FORWARD)
            continue;
        was_at_top[callee->index] |= node->is_outermost && callee->is_module;
        if (node->parent->call->phase == PHASE_BACKWARD)
            node->is_outermost = has_ended[node->parent->index] |= was_at_top[callee->index] && !node->recomputes;
    }
}

/* For each node, by index: the nearest backward call around it or itself, and else its ancestor at the top. */
static const struct node **find_scopes(const struct tree *tree, struct arena *scratch)
{
    const struct node **scopes = ARENA_ARRAY(scratch, const struct node *, tree->node_count);

    for (size_t i = tree->count - 1; i-- > 0;) {
        const struct node *node = tree->order[i];

        scopes[node->index] =
            node->is_outermost || node->call->phase == PHASE_BACKWARD ? node : scopes[node->parent->index];
    }
    return scopes;
}

static void follow(struct node *node, const struct node *leader, enum pass pass)
{
    node->pass = pass;
    node->micro_batch = leader->micro_batch;
    node->chunk = leader->chunk;
}

static void join_forward_pass(struct node *node, const struct call *top, struct chunk *chunks, size_t chunk_count)
{
    struct chunk *chunk = &chunks[top->callee->chunk < chunk_count ? top->callee->chunk : 0];

    if (!chunk->first_module || chunk->first_module == top->callee)
        *chunk = (struct chunk){top->callee, top->number};
    node->pass = PASS_FORWARD;
    node->micro_batch = chunk->micro_batch;
    node->chunk = (uint32_t)(chunk - chunks);
}

size_t tree_find_passes(struct tree *tree, size_t chunk_count)
{
    struct arena scratch = {0};
    find_outermost(tree, &scratch);
    const struct node **scopes = find_scopes(tree, &scratch);
    struct chunk *chunks = ARENA_ARRAY(&scratch, struct chunk, chunk_count);
    /* A module that was seen inside another is being recomputed if it turns up at the top. */
    bool *was_nested = ARENA_ARRAY(&scratch, bool, tree->callee_count);
    size_t end = SIZE_MAX; /* Of the last call of the model. */
    size_t count = 0;

    for (size_t i = 0; i < tree->dump->call_count; i++) {
        struct node *node = &tree->nodes[i];
        const struct node *scope = scopes[i] ? scopes[i] : node; /* A graph leaves some calls out. */
        enum phase phase = node->call->phase;

        if (i > 0)
            follow(node, node - 1, node[-1].pass);
        was_nested[node->call->callee->index] |= phase == PHASE_FORWARD && node->recorded_parent && !node->is_outermost;
        if (phase <= PHASE_BACKWARD && scope->call->phase == PHASE_BACKWARD) {
            if (node_call_index(scope->forward) < i && scope->forward->pass != PASS_BEFORE)
                follow(node, scope->forward, PASS_BACKWARD);
        } else if (phase == PHASE_FORWARD && scope->call->phase == PHASE_FORWARD && call_is_module(scope->call) &&
                   !was_nested[scope->call->callee->index]) {
            join_forward_pass(node, scope->call, chunks, chunk_count);
            count += node == scope && node->call->callee == chunks->first_module && !node->call->is_dry_run;
        }
        if (phase == PHASE_BACKWARD || phase == PHASE_GRADIENTS || (end != SIZE_MAX && call_is_module(node->call)))
            end = i + 1;
    }
    for (size_t i = end; i < tree->dump->call_count; i++)
        tree->nodes[i].pass = PASS_AFTER;
    arena_free(&scratch);
    return count;
}
