#include "engine/infer/structure.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "engine/formats/format.h"
#include "engine/infer/recompute.h"

/* What is known of one callee's calls. */
struct callee_calls {
    struct numbered_call {
        uint32_t number, index;
    } * forward; /* Sorted by number. */
    uint32_t count;
    bool is_unsorted;
    struct node *latest_forward, *highest_backward;
};

/* Until a node is relabelled, the tree's own labels are those of the nodes outside the dump, in order. */
static struct node *node_at(const struct tree *tree, size_t index)
{
    size_t dumped = tree->dump->call_count;

    return index < dumped ? &tree->nodes[index] : tree->labels.entries[index - dumped].pointer;
}

/* Calls are much smaller than nodes, so a pass that needs nothing else reads them directly. */
static const struct call *call_at(const struct tree *tree, size_t index)
{
    return index < tree->dump->call_count ? &tree->dump->calls[index] : node_at(tree, index)->call;
}

static int compare_numbers(const void *first, const void *second)
{
    return COMPARE(((const struct numbered_call *)first)->number, ((const struct numbered_call *)second)->number);
}

static struct callee_calls *list_forward_calls(const struct tree *tree, struct arena *scratch)
{
    struct callee_calls *callees = ARENA_ARRAY(scratch, struct callee_calls, tree->callee_count);

    for (size_t i = 0; i < tree->node_count; i++)
        if (call_at(tree, i)->phase == PHASE_FORWARD)
            callees[call_at(tree, i)->callee->index].count++;
    for (size_t i = 0; i < tree->callee_count; i++)
        callees[i] =
            (struct callee_calls){.forward = arena_alloc(scratch, callees[i].count * sizeof *callees->forward)};
    for (uint32_t i = 0; i < tree->node_count; i++) {
        const struct call *call = call_at(tree, i);

        if (call->phase != PHASE_FORWARD)
            continue;
        struct callee_calls *calls = &callees[call->callee->index];
        calls->is_unsorted |= calls->count && calls->forward[calls->count - 1].number > call->number;
        calls->forward[calls->count++] = (struct numbered_call){call->number, i};
    }
    for (size_t i = 0; i < tree->callee_count; i++)
        if (callees[i].is_unsorted)
            qsort(callees[i].forward, callees[i].count, sizeof *callees->forward, compare_numbers);
    return callees;
}

static void link_backward(const struct tree *tree, struct callee_calls *calls, struct node *node)
{
    const struct numbered_call sought = {.number = node->call->number};
    /* Numbers mostly count up from 0. */
    const struct numbered_call *forward =
        sought.number < calls->count && calls->forward[sought.number].number == sought.number
            ? &calls->forward[sought.number]
            : bsearch(&sought, calls->forward, calls->count, sizeof sought, compare_numbers);

    if (forward) {
        node->forward = node_at(tree, forward->index);
        node->forward->backward = node;
    }
    if (node->is_listed && (!calls->highest_backward || sought.number > calls->highest_backward->call->number))
        calls->highest_backward = node;
}

/* Also appends the nodes that the files do not list to the chain of next_listed. */
static void link_directions(struct tree *tree, struct callee_calls *callees)
{
    for (size_t i = 0; i < tree->node_count; i++) {
        struct node *node = node_at(tree, i);
        const struct call *call = node->call;

        if (node == tree->root)
            continue;
        tree_enlist(tree, node);
        if (tree->dump->recording && node->forward && call_is_module(call))
            node->forward->backward = node; /* An op may have many, so they pair by their order. */
        else if (tree->dump->recording)
            continue;
        else if (call->phase == PHASE_BACKWARD && call->number != NO_INDEX)
            link_backward(tree, &callees[call->callee->index], node);
        else if (call->phase == PHASE_FORWARD && call_is_module(call))
            callees[call->callee->index].latest_forward = node;
        else if (call->phase == PHASE_GRADIENTS && node->is_dumped)
            node->forward = callees[call->callee->index].latest_forward;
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

/* A module's gradients are complete when its last backward call returns. */
static void attach(struct tree *tree, const struct callee_calls *callees, struct node *node)
{
    struct node *parent = node->recorded_parent;

    if (!node->is_listed && node->is_dumped && node->call->phase == PHASE_GRADIENTS)
        parent = callees[node->call->callee->index].highest_backward;
    else if (node->is_listed && !tree->is_final && !tree->dump->recording && node->call->phase == PHASE_BACKWARD &&
             node->forward && node->forward->is_listed)
        parent = backward_parent(node);
    node->parent_evidence = parent == node                    ? EVIDENCE_ABSENT
                            : parent != node->recorded_parent ? EVIDENCE_INFERRED
                            : node->is_listed                 ? EVIDENCE_RECORDED
                                                              : EVIDENCE_ABSENT;
    node_move(node, parent && parent != node ? parent : tree->root);
}

/* Each climb marks the nodes that it passes, so one that meets its own mark has gone round. */
static void break_cycles(struct tree *tree, struct arena *scratch)
{
    const struct node **climbed_from = ARENA_ARRAY(scratch, const struct node *, tree->node_count);

    for (struct node *start = tree->root; start; start = start->next_listed) {
        struct node *node = start;

        for (; node && !climbed_from[node->index]; node = node->parent)
            climbed_from[node->index] = start;
        if (node && climbed_from[node->index] == start) {
            node_move(node, tree->root);
            node->parent_evidence = EVIDENCE_ABSENT;
        }
    }
    tree_arrange(tree);
}

void tree_infer(struct tree *tree)
{
    struct arena scratch = {0};
    struct callee_calls *callees = list_forward_calls(tree, &scratch);

    link_directions(tree, callees);
    for (struct node *node = tree->root->next_listed; node; node = node->next_listed)
        attach(tree, callees, node);
    tree_arrange(tree);
    if (tree->count < tree->node_count)
        break_cycles(tree, &scratch);
    tree_find_recomputed(tree, &scratch);
    assert(tree->count == tree->node_count);
    arena_free(&scratch);
}

struct tree *tree_load(struct arena *arena, const struct dump *dump, const struct stacks *stacks, struct error *err)
{
    struct tree *tree = tree_create(arena, dump);

    tree->stacks = stacks;
    if (!(dump->recording ? dump->format : format_of(dump->folder))->read_parents(tree, err) &&
        err->errno_value != ENOENT)
        return NULL;
    tree_infer(tree);
    return tree;
}
