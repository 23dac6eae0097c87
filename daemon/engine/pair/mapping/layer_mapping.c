/* -lm: pairs calls by their place in the model, after translating the target's paths by the user's rules. */
#include <inttypes.h>

#include "base/scan.h"
#include "engine/pair/mapping/mapping.h"

enum { RULE_LEVELS_MAX = 32 }; /* Each step down a path tries every length up to the longest rule's. */

/* The rules inside modules of one class. */
struct class_rules {
    struct map by_path; /* To a struct mapping_entry, whose `to` is the golden's path. */
    size_t most_levels;
};

static bool add_rules(struct mapping *mapping, struct arena *arena, const struct yaml_pair *class, struct error *err)
{
    struct map_entry *entry =
        map_put(&mapping->index, str_equal(class->key, STR("Cell")) ? STR("TopLayer") : class->key, NULL);

    if (!entry->pointer) {
        entry->pointer = ARENA_NEW(arena, struct class_rules);
        map_init(&((struct class_rules *)entry->pointer)->by_path, arena, class->value.count);
    }
    struct class_rules *rules = entry->pointer;
    for (size_t i = 0; i < class->value.count; i++) {
        const struct yaml_pair *pair = &class->value.pairs[i];

        if (!yaml_expect(mapping->file, &pair->value, YAML_TEXT, "the child's name in the golden", err))
            return false;
        if (str_segment_count(pair->key) > RULE_LEVELS_MAX)
            return yaml_reject(mapping->file, pair->line, err, "a rule may span at most %d levels", RULE_LEVELS_MAX);
        struct mapping_entry *rule = &mapping->entries[mapping->count++];
        struct str to = pair->value.text;

        rule->line = pair->line;
        rule->from = arena_printf(arena, "%.*s: %.*s", STR_ARG(class->key), STR_ARG(pair->key));
        rule->to = str_slice(to, 0, MIN(to.len, str_find(to, STR("("))));
        map_put(&rules->by_path, pair->key, NULL)->pointer = rule;
        rules->most_levels = MAX(rules->most_levels, str_segment_count(pair->key));
    }
    return true;
}

bool read_layers(struct mapping *mapping, struct arena *arena, struct job_env *env, struct error *err)
{
    const struct yaml_file *file = mapping->file;
    size_t count = 0;

    (void)env;
    if (!yaml_expect(file, &file->root, YAML_MAP, "a map from module classes to their children", err))
        return false;
    for (size_t i = 0; i < file->root.count; i++) {
        const struct yaml_value *children = &file->root.pairs[i].value;

        if (!yaml_expect(file, children, YAML_MAP, "indented lines of \"target child: golden child\"", err))
            return false;
        count += children->count;
    }
    mapping->entries = ARENA_ARRAY(arena, struct mapping_entry, count);
    for (size_t i = 0; i < file->root.count; i++)
        if (!add_rules(mapping, arena, &file->root.pairs[i], err))
            return false;
    return true;
}

struct path_part {
    struct path_part *parent;
    size_t depth;                        /* 0 at the root. */
    struct str name, type;               /* The second is the class of its last call, or else its name. */
    uint32_t first[PHASE_GRADIENTS + 1]; /* The index of its first call of each phase, or NO_INDEX. */
    uint64_t least_layer;                /* Among its children, if it is a pipeline stage's list of layers. */
    bool has_calls, is_stage;
};

/* An index of a tree's calls by their path in the model: a module's own, or for an API that of its module and then its
 * name. Building it takes time linear in the length of the paths. */
struct paths {
    struct path_part *root, **list; /* All parts, and then NULL. */
    struct map parts;               /* All but the root, by their parent's address and their name. */
    uint32_t *next;                 /* By call: the next one of its path and phase, or NO_INDEX. */
    struct buffer *key;
};

/* Other calls are not in the index. */
static bool call_has_path(const struct call *call)
{
    return call->phase <= PHASE_GRADIENTS && call->callee->library.len;
}

static struct path_part *create_part(struct arena *arena, struct path_part *parent, struct str name)
{
    struct path_part part = {parent, parent ? parent->depth + 1 : 0, name,
                             name,   {NO_INDEX, NO_INDEX, NO_INDEX}, .least_layer = UINT64_MAX};

    return arena_copy(arena, &part, sizeof part);
}

static struct str child_key(struct paths *paths, const struct path_part *parent, struct str name)
{
    paths->key->len = 0;
    buffer_add(paths->key, STR_BYTES(parent));
    buffer_add(paths->key, name);
    return buffer_str(paths->key);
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

/* The part at a dotted path below `part`, or NULL. `part` may be NULL. */
static const struct path_part *paths_descend(struct paths *paths, const struct path_part *part, struct str path)
{
    do {
        struct str name = str_pop_first(&path);

        part = part ? map_get(&paths->parts, child_key(paths, part, name)) : NULL;
        if (part && !str_equal(part->name, name)) /* A layer that was renumbered is under its old name too. */
            return NULL;
    } while (part && path.len);
    return part;
}

/* Old dumps record the calls that a framework's own function makes. That function's name tells them from the
 * calls that the module makes itself. */
static struct str framework_function(const struct stack *stack, enum framework framework)
{
    static const struct str torch_ends[] = {STR_INIT("in forward,"), STR_INIT("in backward,")};
    static const struct str framework_files[] = {STR_INIT("package/torch"), STR_INIT("site-packages/torch"),
                                                 STR_INIT("package/mindspore"), STR_INIT("site-packages/mindspore")};
    static const struct str wrapper_files[] = {STR_INIT("msprobe"), STR_INIT("MindSpeed")};
    static const struct str wrapper_functions[] = {STR_INIT("construct"), STR_INIT("__call__")};
    size_t start = 0, end = 0;
    struct frame outermost = {0};

    for (; end < stack->count; end++) {
        struct str text = stack->frames[end].text;

        if (str_contains(text, STR("Template")))
            start = end + 1;
        else if (start &&
                 (framework == FRAMEWORK_MINDSPORE ? str_contains(text, STR("construct"))
                                                   : str_contains_one_of(text, torch_ends, ARRAY_LEN(torch_ends))))
            break;
    }
    while (start < end && str_contains_one_of(stack->frames[start].file, framework_files, ARRAY_LEN(framework_files)))
        outermost = stack->frames[start++];
    if (str_contains_one_of(outermost.file, wrapper_files, ARRAY_LEN(wrapper_files)) ||
        str_contains_one_of(outermost.function, wrapper_functions, ARRAY_LEN(wrapper_functions)))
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

/* The tree must have stacks. */
static void paths_build(struct paths *paths, struct buffer *key, struct arena *arena, const struct tree *tree)
{
    struct path_part **modules = ARENA_ARRAY(arena, struct path_part *, tree->callee_count);

    *paths = (struct paths){.root = create_part(arena, NULL, STR("TopLayer")),
                            .key = key,
                            .next = ARENA_ARRAY(arena, uint32_t, tree->dump->call_count)};
    map_init(&paths->parts, arena, tree->callee_count);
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

struct translator {
    const struct mapping *mapping;
    struct paths target, golden;
    const struct path_part **path; /* From the root down to the part in hand. */
    struct buffer key;
};

/* The longest rule for the parts below path[at], and how many levels it spans. */
static struct mapping_entry *find_rule(struct translator *translator, size_t at, size_t depth, size_t *levels)
{
    const struct class_rules *rules = map_get(&translator->mapping->index, translator->path[at]->type);
    struct mapping_entry *longest = NULL;

    *levels = 1;
    translator->key.len = 0;
    for (size_t count = 1; rules && count <= MIN(rules->most_levels, depth - at); count++) {
        buffer_add(&translator->key, translator->path[at + count]->name);
        struct mapping_entry *rule = map_get(&rules->by_path, buffer_str(&translator->key));
        if (rule) {
            longest = rule;
            *levels = count;
        }
        buffer_add_char(&translator->key, '.');
    }
    return longest;
}

static const struct path_part *translate(struct translator *translator, const struct path_part *part)
{
    const struct path_part *golden = translator->golden.root;

    for (const struct path_part *up = part; up; up = up->parent)
        translator->path[up->depth] = up;
    for (size_t at = 0, levels; at < part->depth; at += levels) {
        struct mapping_entry *rule = find_rule(translator, at, part->depth, &levels);

        golden = paths_descend(&translator->golden, golden, rule ? rule->to : translator->path[at + 1]->name);
        if (rule)
            entry_mark(rule, golden != NULL);
    }
    return golden;
}

/* The n-th call of a phase at the target's path meets the n-th of that phase at the golden's. */
static void pair_part(struct translator *translator, const struct path_part *part, struct translation *translation)
{
    const struct path_part *golden = translate(translator, part);

    for (enum phase phase = 0; golden && phase <= PHASE_GRADIENTS; phase++)
        for (uint32_t ours = part->first[phase], theirs = golden->first[phase]; ours != NO_INDEX && theirs != NO_INDEX;
             ours = translator->target.next[ours], theirs = translator->golden.next[theirs])
            translation->calls[ours] = &translation->golden.tree->dump->calls[theirs];
}

static bool has_tree(const struct tree *tree)
{
    return tree->stacks && tree->stacks->by_label.count && tree->listed_count;
}

void translate_layers(struct translation *translation, struct mapping *mapping)
{
    const struct tree *target = translation->target.tree, *golden = translation->golden.tree;

    if (!has_tree(target) || !has_tree(golden))
        return;
    struct translator translator = {.mapping = mapping};
    struct arena scratch = {0};

    translation->calls = ARENA_ARRAY(translation->arena, const struct call *, target->dump->call_count);
    paths_build(&translator.target, &translator.key, &scratch, target);
    paths_build(&translator.golden, &translator.key, &scratch, golden);
    translator.path = ARENA_ARRAY(&scratch, const struct path_part *, translator.target.parts.count + 1);
    for (struct path_part **part = translator.target.list; *part; part++)
        if ((*part)->has_calls)
            pair_part(&translator, *part, translation);
    for (size_t i = 0; i < target->dump->call_count; i++)
        if (!call_has_path(&target->dump->calls[i]))
            translation->calls[i] = dump_find(golden->dump, target->dump->calls[i].label);
    buffer_free(&translator.key);
    arena_free(&scratch);
}
