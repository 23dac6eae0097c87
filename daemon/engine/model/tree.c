#include "engine/model/tree.h"

#include <assert.h>

const struct str overflow_names[] = {STR_INIT(""), STR_INIT("medium"), STR_INIT("high"), STR_INIT("critical")};

static void node_init(struct tree *tree, struct node *node, const struct call *call)
{
    *node = (struct node){.label = call->label,
                          .call = call,
                          .source = tree,
                          .index = (uint32_t)tree->node_count++,
                          .type = call->callee->is_api ? NODE_API : NODE_MODULE,
                          .page = PAGE_NONE};
}

struct tree *tree_create(struct arena *arena, const struct dump *dump)
{
    struct tree *tree = ARENA_NEW(arena, struct tree);

    *tree = (struct tree){.arena = arena, .dump = dump, .callee_count = dump->callee_count};
    tree->nodes = arena_alloc(arena, dump->call_count * sizeof *tree->nodes);
    for (size_t i = 0; i < dump->call_count; i++) {
        node_init(tree, &tree->nodes[i], &dump->calls[i]);
        tree->nodes[i].is_dumped = true;
    }
    map_init(&tree->labels, arena, 0);
    tree->root = tree->last_listed = tree_add_group(tree, STR("DefaultModel"), NODE_MODULE, NO_INDEX);
    return tree;
}

struct node *tree_add(struct tree *tree, const struct call *call)
{
    struct node *node = arena_alloc(tree->arena, sizeof *node);
    struct call *copy = arena_copy(tree->arena, call, sizeof *call);

    /* Loops add the count to it, which NULL does not allow. */
    copy->values = copy->values ? copy->values : ARENA_ARRAY(tree->arena, struct value, 0);
    node_init(tree, node, copy);
    map_put(&tree->labels, node->label, NULL)->pointer = node;
    return node;
}

struct node *tree_add_group(struct tree *tree, struct str label, enum node_type type, uint32_t number)
{
    static const struct callee nothing = {.op = &op_unknown,
                                          .class_op = &op_unknown,
                                          .index = NO_INDEX,
                                          .chunk = NO_INDEX,
                                          .layer = NO_INDEX,
                                          .named_layer = NO_INDEX};
    struct node *node =
        tree_add(tree, &(struct call){.label = label, .callee = &nothing, .number = number, .phase = PHASE_OTHER});

    node->type = type;
    return node;
}

const uint32_t *tree_list_modules(struct arena *arena, const struct tree *tree)
{
    uint32_t *modules = arena_alloc(arena, tree->dump->call_count * sizeof *modules);

    for (size_t i = 0; i < tree->dump->call_count; i++)
        modules[i] = node_call_index(node_module(&tree->nodes[i]));
    return modules;
}

void tree_enlist(struct tree *tree, struct node *node)
{
    if (!node->next_listed && node != tree->last_listed)
        tree->last_listed = tree->last_listed->next_listed = node;
}

struct node *tree_find(const struct tree *tree, struct str label)
{
    const struct map_entry *entry = map_find(&tree->labels, label);
    const struct call *call = entry ? NULL : dump_find(tree->dump, label);

    return entry ? entry->pointer : call ? &tree->nodes[call - tree->dump->calls] : NULL;
}

void tree_relabel(struct tree *tree, struct node *node, struct str label)
{
    if (tree_find(tree, node->label) == node)
        map_put(&tree->labels, node->label, NULL)->pointer = NULL;
    node->label = label;
    map_put(&tree->labels, label, NULL)->pointer = node;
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
    assert(node != parent);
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

void tree_arrange(struct tree *tree)
{
    size_t capacity = MAX(tree->node_count, tree->count);

    for (size_t i = 0; i < tree->count; i++)
        tree->order[i]->in_tree = false;
    tree->order = arena_alloc(tree->arena, capacity * sizeof *tree->order);
    tree->count = 0;
    for (struct node *node = first_leaf(tree->root, 0); node; node = next_in_order(node)) {
        tree->order = arena_make_room(tree->arena, tree->order, tree->count, &capacity, sizeof node);
        node->in_tree = true;
        node->order = (uint32_t)tree->count;
        tree->order[tree->count++] = node;
    }
}
