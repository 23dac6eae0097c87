#include "engine/infer/recompute.h"

enum { RECOMPUTE_REACH = 64 }; /* Among how many of a module's latest calls the original is looked for. */

/* A module call that may be repeated later. */
struct original {
    struct node *node;
    struct original *next;
    uint32_t backwards_before; /* How many backward calls precede it. */
    bool is_repeated;
};

static const struct value *first_tensor(const struct call *call)
{
    for (size_t i = 0; i < call->value_count; i++)
        if (call->values[i].form->kind == VALUE_TENSOR)
            return &call->values[i];
    return NULL;
}

static bool same_first_tensor(const struct call *a, const struct call *b)
{
    const struct value *x = first_tensor(a), *y = first_tensor(b);

    return x && y && value_same_statistics(x, y) && str_equal(value_checksum(x), value_checksum(y));
}

/* A repetition has the same input, and comes after the backward pass has begun but before it reaches the original. */
static struct original *find_original(struct original *original, const struct node *node, uint32_t backwards)
{
    for (size_t i = 0; original && i < RECOMPUTE_REACH; i++, original = original->next)
        if (!original->is_repeated && original->backwards_before < backwards &&
            node_call_index(original->node->backward) > node->index &&
            same_first_tensor(original->node->call, node->call))
            return original;
    return NULL;
}

static void find_by_values(struct tree *tree, struct arena *scratch)
{
    struct original **latest = ARENA_ARRAY(scratch, struct original *, tree->callee_count);
    uint32_t backwards = 0;

    for (size_t i = 0; i < tree->dump->call_count; i++) {
        const struct call *call = &tree->dump->calls[i];

        backwards += call->phase == PHASE_BACKWARD;
        if (call->phase != PHASE_FORWARD || !call_is_module(call))
            continue;
        struct node *node = &tree->nodes[i];
        struct original **calls = &latest[call->callee->index];
        struct original *original = find_original(*calls, node, backwards);
        if (original) {
            original->is_repeated = true;
            node->recomputes = original->node;
        } else {
            *calls = arena_copy(scratch, &(struct original){node, *calls, backwards, false}, sizeof **calls);
        }
    }
}

static bool is_too_deep_for_the_top(const struct callee *module)
{
    size_t depth = str_segment_count(module->path);

    if (module->chunk == NO_INDEX)
        return depth > 1;
    return depth > 3 || (depth == 3 && module->layer_path.len != module->path.len);
}

static bool has_recompute_frame(const struct stack *stack)
{
    size_t frames_to_look_at = 0; /* For autograd, after a backward function. */

    for (size_t i = 0; stack && i < stack->count; i++) {
        const struct frame *frame = &stack->frames[i];

        if (!frame->file.len)
            continue;
        if (str_equal(frame->function, STR("recompute_fn")) &&
            str_ends_with(frame->file, STR("torch/utils/checkpoint.py")))
            return true;
        if (frames_to_look_at && str_ends_with(frame->file, STR("torch/autograd/function.py")))
            return true;
        frames_to_look_at -= frames_to_look_at > 0;
        if (str_equal(frame->function, STR("backward")) ||
            (str_equal(frame->function, STR("checkpoint_function_backward")) &&
             str_contains(frame->file, STR("megatron"))))
            frames_to_look_at = 2;
    }
    return false;
}

static bool is_at_the_top(const struct node *node)
{
    return node && node->depth == 1 && node->parent_evidence != EVIDENCE_ABSENT;
}

/* Whether a child of the root is a repetition, or its backward call. Only PyTorch's stacks show checkpointing. */
static bool is_stranded(const struct tree *tree, const struct node *node)
{
    const struct node *forward = node->call->phase == PHASE_BACKWARD ? node->forward : node;

    return call_is_module(node->call) && node->parent_evidence != EVIDENCE_ABSENT && is_at_the_top(forward) &&
           is_at_the_top(forward->backward) && is_too_deep_for_the_top(node->call->callee) &&
           (tree->dump->framework != FRAMEWORK_PYTORCH ||
            has_recompute_frame(stacks_find(tree->stacks, forward->label)));
}

/* A module's calls inside other modules. Its stranded calls of each direction take them in turn. */
struct nested_calls {
    struct original *next[PHASE_BACKWARD + 1], *last;
};

static struct nested_calls *list_nested_calls(const struct tree *tree, struct arena *scratch)
{
    struct nested_calls *modules = ARENA_ARRAY(scratch, struct nested_calls, tree->callee_count);

    for (struct node *node = tree->root; node; node = node->next_listed) {
        if (node->depth < 2 || node->call->phase != PHASE_FORWARD || !call_is_module(node->call))
            continue;
        struct nested_calls *calls = &modules[node->call->callee->index];
        struct original *original = arena_copy(scratch, &(struct original){.node = node}, sizeof *original);
        if (calls->last)
            calls->last->next = original;
        else
            calls->next[PHASE_FORWARD] = calls->next[PHASE_BACKWARD] = original;
        calls->last = original;
    }
    return modules;
}

/* `above` leads from each node, by index, to an ancestor, and from a child of the root to NULL. Climbing through this
 * union-find, not the parents, keeps many moves in a deep tree from taking quadratic time. */
static const struct node *topmost(struct node **above, const struct node *node)
{
    while (above[node->index]) {
        struct node *up = above[node->index];

        node = above[node->index] = above[up->index] ? above[up->index] : up;
    }
    return node;
}

static void nest_stranded(struct tree *tree, struct node *const *stranded, size_t count, struct arena *scratch)
{
    struct nested_calls *modules = list_nested_calls(tree, scratch);
    struct node **above = ARENA_ARRAY(scratch, struct node *, tree->node_count);

    for (size_t i = 0; i < tree->count; i++)
        above[tree->order[i]->index] = tree->order[i]->depth > 1 ? tree->order[i]->parent : NULL;
    for (size_t i = 0; i < count; i++) {
        struct node *node = stranded[i];
        struct original **original = &modules[node->call->callee->index].next[node->call->phase];

        if (!*original)
            continue;
        struct node *parent = (*original)->node->parent;
        *original = (*original)->next;
        if (parent->call->phase == PHASE_FORWARD)
            parent = parent->backward;
        if (parent && parent->is_listed && topmost(above, parent) != node) {
            node_move(node, above[node->index] = parent);
            node->parent_evidence = EVIDENCE_INFERRED;
        }
    }
    for (struct node *node = tree->root; node; node = node->next_listed)
        if (node->call->phase == PHASE_GRADIENTS && node->parent_evidence == EVIDENCE_INFERRED)
            node_move(node, node->parent); /* They stay last. */
    tree_arrange(tree);
}

void tree_find_recomputed(struct tree *tree, struct arena *scratch)
{
    struct node **stranded = NULL;
    size_t count = 0, capacity = 0;

    find_by_values(tree, scratch);
    for (struct node *node = tree->root->first_child; node && !tree->is_final; node = node->next) {
        if (is_stranded(tree, node)) {
            stranded = arena_make_room(scratch, stranded, count, &capacity, sizeof node);
            stranded[count++] = node;
        }
    }
    if (count)
        nest_stranded(tree, stranded, count, scratch);
}
