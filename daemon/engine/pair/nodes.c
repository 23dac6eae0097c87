#include "engine/pair/nodes.h"

#include "engine/pair/structure.h"

static void link_nodes(struct node *target, struct node *golden)
{
    if (!golden || !golden->in_tree)
        return;
    target->match = golden;
    golden->match = target;
}

static void link_by_ancestors(struct tree *target, struct tree *golden)
{
    link_nodes(target->root, golden->root);
    for (size_t i = target->count - 1; i-- > 0;) {
        struct node *node = target->order[i];
        const struct node *parent = node->parent->match;

        if (!parent)
            continue;
        /* Siblings nearly always come in the same order, which spares the index. */
        struct node *namesake = !node->next         ? parent->last_child
                                : node->next->match ? node->next->match->previous
                                                    : NULL;
        if (!namesake || !str_equal(namesake->label, node->label))
            namesake = tree_find(golden, node->label);
        if (namesake && namesake->parent == parent)
            link_nodes(node, namesake);
    }
}

/* Breadth first, which decides the link of a golden node that several nodes match: the last one's. */
static void link_by_layers(struct arena *arena, struct tree *target, struct tree *golden, struct mapping *mapping)
{
    struct translation translation = {
        .arena = arena, .target = {target->dump, target}, .golden = {golden->dump, golden}};
    struct node **queue = ARENA_ARRAY(arena, struct node *, target->count);
    size_t count = 0;

    mapping_translate(mapping, &translation);
    queue[count++] = target->root;
    for (size_t i = 0; i < count; i++) {
        struct node *node = queue[i];

        if (!translation.calls || !node->is_dumped)
            link_nodes(node, tree_find(golden, node->label));
        else if (translation.calls[node->index])
            link_nodes(node, &golden->nodes[translation.calls[node->index] - golden->dump->calls]);
        for (struct node *child = node->first_child; child; child = child->next)
            queue[count++] = child;
    }
}

static bool goes_by_count(const struct node *node)
{
    return node->type == NODE_API && (node->call->phase == PHASE_BACKWARD || !node->is_dumped);
}

static void unlink_node(struct node *node)
{
    if (node->match)
        node->match->match = NULL;
    node->match = NULL;
}

/* msprobe links the k-th call of an API under a node to the k-th under its match. Where a module was rewritten, the
 * order of calls gives only a guess too, so its backward calls and those without values keep msprobe's links. */
static void link_by_count(struct arena *arena, struct node *parent)
{
    struct map waiting[PHASE_OTHER + 1];

    for (size_t i = 0; i < ARRAY_LEN(waiting); i++)
        map_init(&waiting[i], arena, 0);
    for (struct node *child = parent->match->last_child; child; child = child->previous) {
        if (goes_by_count(child)) {
            unlink_node(child);
            map_push(&waiting[child->call->phase], child->call->callee->label, child);
        }
    }
    for (struct node *child = parent->first_child; child; child = child->next) {
        if (goes_by_count(child)) {
            unlink_node(child);
            link_nodes(child, map_pop(&waiting[child->call->phase], child->call->callee->label));
        }
    }
}

/* A golden node links to one node, so a recomputation of the target's alone stays unmatched. An extra call between two
 * modules may add a collection, so these follow their calls before they go by their numbers. */
static void link_by_structure(struct arena *arena, struct tree *target, struct tree *golden)
{
    const struct node_match *matches = pair_by_structure(arena, target, golden, NULL, false);
    bool *has_guesses = ARENA_ARRAY(arena, bool, target->count);

    for (size_t i = 0; i < target->count; i++) {
        struct node *node = target->order[i], *parent = node->parent;
        struct node *partner = matches[i].golden ? golden->order[matches[i].golden->order] : NULL;

        if (!partner || partner->match || node->match)
            continue;
        link_nodes(node, partner);
        if (parent && parent->type == NODE_COLLECTION && !parent->match && partner->parent->type == NODE_COLLECTION &&
            !partner->parent->match)
            link_nodes(parent, partner->parent);
    }
    bool follows_msprobe = !dump_pair_crosses_frameworks(target->dump, golden->dump) && !target->dump->recording;
    for (size_t i = 0; follows_msprobe && i < target->count; i++) {
        struct node *node = target->order[i];

        if (matches[i].is_guess && node->parent)
            has_guesses[node->parent->order] = true;
        if (has_guesses[i] && node->match && node->parent && node->type == NODE_MODULE)
            link_by_count(arena, node);
    }
}

void nodes_pair(struct tree *target, struct tree *golden, const struct pair_policy *policy)
{
    struct arena scratch = {0};

    if (policy->method == PAIR_BY_STRUCTURE)
        link_by_structure(&scratch, target, golden);
    else if (policy->mapping)
        link_by_layers(&scratch, target, golden, policy->mapping);
    else
        link_by_ancestors(target, golden);
    arena_free(&scratch);
}
