#include "engine/pair/mapping/layer_tree.h"

#include <inttypes.h>

#include "base/scan.h"
#include "engine/formats/msprobe/labels.h"

static const struct str root_type = STR_INIT("TopLayer");

static void tree_init(struct layer_tree *tree, struct arena *arena)
{
    *tree = (struct layer_tree){.root = ARENA_NEW(arena, struct layer_node)};
    tree->root->type = root_type;
    tree->last = tree->root;
    map_init(&tree->children, arena, 0);
}

void layer_tree_fini(struct layer_tree *tree)
{
    buffer_free(&tree->key);
}

static struct str child_key(struct layer_tree *tree, const struct layer_node *parent, struct str name)
{
    uintptr_t address = (uintptr_t)parent;

    tree->key.len = 0;
    buffer_add_bytes(&tree->key, &address, sizeof address);
    buffer_add(&tree->key, name);
    return buffer_str(&tree->key);
}

static struct layer_node *add_child(struct layer_tree *tree, struct layer_node *parent, struct str name)
{
    bool added;
    struct map_entry *entry = map_put_copy(&tree->children, child_key(tree, parent, name), &added);

    if (added) {
        struct layer_node *node = ARENA_NEW(tree->children.arena, struct layer_node);

        *node = (struct layer_node){
            .parent = parent, .depth = parent->depth + 1, .name = name, .type = name, .least_child_number = UINT64_MAX};
        entry->pointer = tree->last = tree->last->next = node;
    }
    return entry->pointer;
}

static struct layer_node *add_path(struct layer_tree *tree, struct str path)
{
    struct layer_node *node = tree->root;

    while (path.len)
        node = add_child(tree, node, str_pop_first(&path));
    return node;
}

const struct layer_node *layer_tree_descend(struct layer_tree *tree, const struct layer_node *node, struct str path)
{
    do
        node = node ? map_get(&tree->children, child_key(tree, node, str_pop_first(&path))) : NULL;
    while (node && path.len);
    return node;
}

bool layer_op_has_path(const struct call *call)
{
    return call->phase <= PHASE_GRADIENTS && str_segment_count(call->label) >= 4;
}

/* Splits <prefix>.<path>.<type>.<two more parts>. */
static struct str split_name(struct str name, struct str *type)
{
    name = name_module_stem(name);
    *type = str_pop_last(&name);
    str_pop_first(&name);
    return name;
}

static bool holds_any(struct str text, const char *const *words)
{
    while (*words && !str_contains(text, str_from(*words)))
        words++;
    return *words != NULL;
}

/* Old dumps record the calls that a framework's own function makes. That function's name tells them from the
 * calls that the module makes itself. */
static struct str framework_function(const struct stack *stack, enum framework framework)
{
    static const char *const torch_ends[] = {"in forward,", "in backward,", NULL};
    static const char *const mindspore_ends[] = {"construct", NULL};
    static const char *const framework_files[] = {"package/torch", "site-packages/torch", "package/mindspore",
                                                  "site-packages/mindspore", NULL};
    static const char *const wrapper_files[] = {"msprobe", "MindSpeed", NULL};
    static const char *const wrapper_functions[] = {"construct", "__call__", NULL};
    size_t start = 0, end = 0;
    struct frame outermost = {0};

    for (; end < stack->count; end++) {
        struct str text = stack->frames[end].text;

        if (str_contains(text, STR("Template")))
            start = end + 1;
        else if (start && holds_any(text, framework == FRAMEWORK_MINDSPORE ? mindspore_ends : torch_ends))
            break;
    }
    while (start < end && holds_any(stack->frames[start].file, framework_files))
        outermost = stack->frames[start++];
    if (holds_any(outermost.file, wrapper_files) || holds_any(outermost.function, wrapper_functions))
        return (struct str){0};
    return outermost.function;
}

static struct layer_node *own_node(struct layer_tree *tree, const struct tree *dump, const struct call *call)
{
    struct str type, parent_type, path = split_name(call->label, &type);

    if (name_is_module(call->label) || call->phase == PHASE_GRADIENTS)
        return add_path(tree, path);

    const struct node *parent = dump->nodes[call - dump->dump->calls].recorded_parent;
    struct layer_node *node =
        parent && call_is_module(parent->call) ? add_path(tree, split_name(parent->label, &parent_type)) : tree->root;
    bool is_compiled = str_starts_with(call->label, STR("Primitive.")) || str_starts_with(call->label, STR("Jit."));
    const struct stack *stack =
        dump->stacks->has_inner_calls && !is_compiled ? stacks_find(dump->stacks, call->label) : NULL;
    struct str function = stack ? framework_function(stack, dump->dump->framework) : (struct str){0};

    return add_child(tree, function.len ? add_child(tree, node, function) : node, type);
}

/* The op that decides where `op` goes: a backward op follows its forward one. */
static const struct call *leading_op(const struct dump *dump, const struct call *call, struct buffer *name)
{
    const struct call *forward = op_forward_name(name, call->label) ? dump_find(dump, buffer_str(name)) : NULL;

    return forward ? forward : call;
}

/* The last number in the name of a child of <ParallelTransformer>.layers. */
static bool layer_number(const struct layer_node *node, uint64_t *number)
{
    const struct layer_node *list = node->parent;
    size_t end = node->name.len, start;

    if (!list->parent || !list->parent->is_pipeline || !str_equal(list->name, STR("layers")))
        return false;
    while (end > 0 && !is_digit(node->name.data[end - 1]))
        end--;
    for (start = end; start > 0 && is_digit(node->name.data[start - 1]);)
        start--;
    return str_to_u64(str_slice(node->name, start, end), number);
}

/* Copies `raw` into `tree` with each pipeline stage's layers counted from 0: MindSpore numbers them across
 * the stages, and PyTorch within each. */
static void renumber_layers(struct layer_tree *tree, const struct layer_tree *raw)
{
    uint64_t number;

    for (struct layer_node *node = raw->root->next; node; node = node->next)
        if (layer_number(node, &number))
            node->parent->least_child_number = MIN(node->parent->least_child_number, number);
    raw->root->renumbered = tree->root;
    for (struct layer_node *node = raw->root->next; node; node = node->next) {
        struct str name = node->name;

        if (layer_number(node, &number))
            name = arena_printf(tree->children.arena, "%" PRIu64, number - node->parent->least_child_number);
        node->renumbered = add_child(tree, node->parent->renumbered, name);
    }
}

static void place_op(struct layer_node *node, struct layer_op *item, const struct call *call)
{
    item->op = call;
    *(node->last[call->phase] ? &node->last[call->phase]->next : &node->first[call->phase]) = item;
    node->last[call->phase] = item;
    if (node->parent)
        split_name(call->label, &node->type);
}

void layer_tree_build(struct layer_tree *tree, struct arena *arena, const struct tree *dump)
{
    const struct call *ops = dump->dump->calls;
    size_t count = dump->dump->call_count;
    struct layer_node **nodes = ARENA_ARRAY(arena, struct layer_node *, count);
    struct layer_op *items = ARENA_ARRAY(arena, struct layer_op, count);
    struct buffer name = {0};
    struct layer_tree raw;

    tree_init(&raw, arena);
    for (size_t i = 0; i < count; i++) {
        struct str type;

        if (!layer_op_has_path(&ops[i]))
            continue;
        nodes[i] = own_node(&raw, dump, leading_op(dump->dump, &ops[i], &name));
        split_name(ops[i].label, &type);
        nodes[i]->is_pipeline |= str_equal(type, STR("ParallelTransformer"));
    }
    tree_init(tree, arena);
    renumber_layers(tree, &raw);
    for (size_t i = 0; i < count; i++)
        if (nodes[i])
            place_op(nodes[i]->renumbered, &items[i], &ops[i]);
    layer_tree_fini(&raw);
    buffer_free(&name);
}
