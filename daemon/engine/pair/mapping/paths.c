#include "engine/pair/mapping/paths.h"

#include <inttypes.h>

#include "base/scan.h"

static struct path_part *create_part(struct arena *arena, struct path_part *parent, struct str name)
{
    struct path_part part = {parent, parent ? parent->depth + 1 : 0, name,
                             name,   {NO_INDEX, NO_INDEX, NO_INDEX}, .least_layer = UINT64_MAX};

    return arena_copy(arena, &part, sizeof part);
}

static struct str child_key(struct paths *paths, const struct path_part *parent, struct str name)
{
    paths->key.len = 0;
    buffer_add(&paths->key, STR_BYTES(parent));
    buffer_add(&paths->key, name);
    return buffer_str(&paths->key);
}

static struct path_part *add_path(struct paths *paths, struct path_part *part, struct str path)
{
    while (path.len) {
        struct str name = str_pop_first(&path);
        struct map_entry *entry = map_put_copy(&paths->parts, child_key(paths, part, name), NULL);

        part = entry->pointer = entry->pointer ? entry->pointer : create_part(paths->parts.arena, part, name);
    }
    return part;
}

const struct path_part *paths_descend(struct paths *paths, const struct path_part *part, struct str path)
{
    do {
        struct str name = str_pop_first(&path);

        part = part ? map_get(&paths->parts, child_key(paths, part, name)) : NULL;
        if (part && !str_equal(part->name, name)) /* A layer that was renumbered is under its old name too. */
            return NULL;
    } while (part && path.len);
    return part;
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

/* `modules` has the part of each module that was met, by callee. A backward call goes where its forward call does. */
static struct path_part *add_call(struct paths *paths, struct path_part **modules, const struct node *node)
{
    if (node->call->phase == PHASE_BACKWARD && node_call_index(node->forward) != NO_INDEX)
        node = node->forward;
    const struct callee *callee = node->call->callee;
    const struct callee *module =
        callee->is_module || !node->recorded_parent ? callee : node->recorded_parent->call->callee;
    struct path_part **part = &modules[module->index];

    if (!*part)
        *part = add_path(paths, paths->root, module->path);
    if (callee->is_module)
        return *part;
    const struct tree *tree = node->source;
    bool is_compiled = str_equal(callee->library, STR("Primitive")) || str_equal(callee->library, STR("Jit"));
    const struct stack *stack =
        tree->stacks->has_inner_calls && !is_compiled ? stacks_find(tree->stacks, node->label) : NULL;
    struct str function = stack ? framework_function(stack, tree->dump->framework) : STR("");

    return add_path(paths, add_path(paths, *part, function), callee->name);
}

/* The last number in the name of a child of a stage's "layers". */
static bool stage_layer(const struct path_part *part, uint64_t *number)
{
    const struct path_part *list = part->parent;
    size_t end = part->name.len, start;

    if (!list->parent || !list->parent->is_stage || !str_equal(list->name, STR("layers")))
        return false;
    while (end > 0 && !is_digit(part->name.data[end - 1]))
        end--;
    for (start = end; start > 0 && is_digit(part->name.data[start - 1]);)
        start--;
    return str_to_u64(str_slice(part->name, start, end), number);
}

/* Counts each stage's layers from 0: MindSpore numbers them across the stages, and PyTorch within each. */
static void renumber_layers(struct paths *paths, struct path_part **parts)
{
    uint64_t number;

    for (struct path_part **part = parts; *part; part++)
        if (stage_layer(*part, &number))
            (*part)->parent->least_layer = MIN((*part)->parent->least_layer, number);
    for (struct path_part **part = parts; *part; part++) {
        if (!stage_layer(*part, &number))
            continue;
        (*part)->name = arena_printf(paths->parts.arena, "%" PRIu64, number - (*part)->parent->least_layer);
        map_put_copy(&paths->parts, child_key(paths, (*part)->parent, (*part)->name), NULL)->pointer = *part;
    }
}

void paths_build(struct paths *paths, struct arena *arena, const struct tree *tree)
{
    struct path_part **modules = ARENA_ARRAY(arena, struct path_part *, tree->callee_count);

    *paths = (struct paths){.root = create_part(arena, NULL, STR("TopLayer")),
                            .next = ARENA_ARRAY(arena, uint32_t, tree->dump->call_count)};
    map_init(&paths->parts, arena, 0);
    for (uint32_t i = (uint32_t)tree->dump->call_count; i-- > 0;) {
        const struct call *call = tree->nodes[i].call;

        if (!call_has_path(call))
            continue;
        struct path_part *part = add_call(paths, modules, &tree->nodes[i]);
        if (part->parent && !part->has_calls)
            part->type = call->callee->name;
        part->has_calls = true;
        part->is_stage |= str_equal(part->type, STR("ParallelTransformer"));
        paths->next[i] = part->first[call->phase];
        part->first[call->phase] = i;
    }
    paths->list = ARENA_ARRAY(arena, struct path_part *, paths->parts.count + 2);
    paths->list[0] = paths->root;
    for (size_t i = 0; i < paths->parts.count; i++)
        paths->list[i + 1] = paths->parts.entries[i].pointer;
    renumber_layers(paths, paths->list + 1);
}
