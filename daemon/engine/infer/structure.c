#include "engine/infer/structure.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "engine/formats/format.h"
#include "engine/infer/recompute.h"

/* What is known of one callee's calls. */
struct callee_calls {
    struct node **forward; /* By their number. */
    uint32_t count;
    bool is_unsorted;
    struct node *latest_forward, *highest_backward;
};

static int compare_numbers(const void *first, const void *second)
{
    return COMPARE((*(struct node *const *)first)->call->number, (*(struct node *const *)second)->call->number);
}

static bool is_numbered(const struct node *node, enum phase phase)
{
    return node->call->phase == phase && node->call->number != NO_INDEX;
}

static struct callee_calls *list_forward_calls(const struct tree *tree, struct arena *scratch)
{
    struct callee_calls *callees = ARENA_ARRAY(scratch, struct callee_calls, tree->callee_count);

    for (const struct node *node = tree->root; node; node = node->next_listed)
        if (is_numbered(node, PHASE_FORWARD))
            callees[node->call->callee->index].count++;
    for (size_t i = 0; i < tree->callee_count; i++) {
        callees[i].forward = arena_alloc(scratch, callees[i].count * sizeof(struct node *));
        callees[i].count = 0;
    }
    for (struct node *node = tree->root; node; node = node->next_listed) {
        if (!is_numbered(node, PHASE_FORWARD))
            continue;
        struct callee_calls *calls = &callees[node->call->callee->index];
        calls->is_unsorted |= calls->count && compare_numbers(&calls->forward[calls->count - 1], &node) > 0;
        calls->forward[calls->count++] = node;
    }
    for (size_t i = 0; i < tree->callee_count; i++)
        if (callees[i].is_unsorted)
            qsort(callees[i].forward, callees[i].count, sizeof(struct node *), compare_numbers);
    return callees;
}

static void link_backward(struct callee_calls *calls, struct node *node)
{
    struct node **forward = bsearch(&node, calls->forward, calls->count, sizeof node, compare_numbers);

    if (forward) {
        node->forward = *forward;
        node->forward->backward = node;
    }
    if (node->is_listed && (!calls->highest_backward || compare_numbers(&node, &calls->highest_backward) > 0))
        calls->highest_backward = node;
}

static void link_directions(const struct tree *tree, struct callee_calls *callees)
{
    for (struct node *node = tree->root; node; node = node->next_listed)
        if (is_numbered(node, PHASE_BACKWARD))
            link_backward(&callees[node->call->callee->index], node);
    for (struct node *node = tree->nodes; node < tree->nodes + tree->dump->call_count; node++) {
        struct callee_calls *calls = &callees[node->call->callee->index];

        if (node->call->phase == PHASE_FORWARD && call_is_module(node->call))
            calls->latest_forward = node;
        else if (node->call->phase == PHASE_GRADIENTS)
            node->forward = calls->latest_forward;
    }
}

/* A module's path is its parent's path and one more part. The hooks of an in-place module break that. */
static bool is_misplaced(const struct callee *module, const struct call *parent)
{
    struct str above = module->path;

    return str_pop_last(&above).len && parent->phase != PHASE_OTHER &&
           (!str_equal(module->library, parent->callee->library) || !str_equal(above, parent->callee->path));
}

/* Backward hooks lose track of nesting, so the forward call tells where a backward call belongs. */
static struct node *backward_parent(const struct node *node)
{
    const struct callee *callee = node->call->callee;
    struct node *recorded = node->recorded_parent, *parent = node->forward->recorded_parent;

    if (recorded && !(callee->is_module && is_misplaced(callee, recorded->call)))
        return recorded;
    if (!parent || (!callee->is_module && (callee->hides_twin || parent->call->callee->hides_twin)))
        return NULL;
    if (parent->call->phase == PHASE_FORWARD)
        parent = parent->backward;
    return parent && parent->is_listed ? parent : recorded;
}

/* Puts the parent in `parents`, by index, and NULL for the top. */
static void choose_parents(struct tree *tree, struct node **parents)
{
    for (struct node *node = tree->root->next_listed; node && node->is_listed; node = node->next_listed) {
        bool is_repaired =
            !tree->is_final && node->call->phase == PHASE_BACKWARD && node->forward && node->forward->is_listed;

        parents[node->index] = is_repaired ? backward_parent(node) : node->recorded_parent;
        node->parent_evidence = parents[node->index] == node->recorded_parent ? EVIDENCE_RECORDED : EVIDENCE_INFERRED;
    }
}

/* Each climb marks the nodes that it passes, so one that meets its own mark has gone round. */
static void break_cycles(struct tree *tree, struct node **parents, struct arena *scratch)
{
    const struct node **climbed_from = ARENA_ARRAY(scratch, const struct node *, tree->node_count);

    for (struct node *start = tree->root; start; start = start->next_listed) {
        struct node *node = start;

        for (; node && !climbed_from[node->index]; node = parents[node->index])
            climbed_from[node->index] = start;
        if (node && climbed_from[node->index] == start) {
            parents[node->index] = NULL;
            node->parent_evidence = EVIDENCE_ABSENT;
        }
    }
}

/* A module's gradients are complete when its last backward call returns. */
static void place_gradients(struct tree *tree, const struct callee_calls *callees)
{
    for (struct node *node = tree->nodes; node < tree->nodes + tree->dump->call_count; node++) {
        struct node *parent = callees[node->call->callee->index].highest_backward;

        if (node->call->phase == PHASE_GRADIENTS && parent && !node->is_listed && !node->first_child) {
            node_move(node, parent);
            node->parent_evidence = EVIDENCE_INFERRED;
        }
    }
}

void tree_infer(struct tree *tree)
{
    struct arena scratch = {0};
    struct node **parents = ARENA_ARRAY(&scratch, struct node *, tree->node_count);

    for (size_t i = 0; i < tree->dump->call_count; i++)
        tree_enlist(tree, &tree->nodes[i]);
    for (size_t i = 0; i < tree->labels.count; i++)
        if (tree->labels.entries[i].pointer != tree->root)
            tree_enlist(tree, tree->labels.entries[i].pointer);
    struct callee_calls *callees = list_forward_calls(tree, &scratch);
    link_directions(tree, callees);
    choose_parents(tree, parents);
    break_cycles(tree, parents, &scratch);
    for (struct node *node = tree->root->next_listed; node; node = node->next_listed)
        node_move(node, parents[node->index] ? parents[node->index] : tree->root);
    tree_find_recomputed(tree, &scratch);
    place_gradients(tree, callees);
    tree_arrange(tree);
    assert(tree->count == tree->node_count);
    arena_free(&scratch);
}

struct tree *tree_load(struct arena *arena, const struct dump *dump, const struct stacks *stacks, struct error *err)
{
    struct tree *tree = tree_create(arena, dump);

    tree->stacks = stacks;
    if (!format_of(dump->folder)->read_parents(tree, err) && err->errno_value != ENOENT)
        return NULL;
    tree_infer(tree);
    return tree;
}
