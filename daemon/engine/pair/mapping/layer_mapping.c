/* -lm: pairs calls by their place in the model, after translating the target's paths by the user's rules. */
#include "engine/pair/mapping/layer_tree.h"
#include "engine/pair/mapping/translation.h"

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

struct translator {
    const struct mapping *mapping;
    struct layer_tree target, golden;
    const struct layer_node **path; /* From the root down to the node in hand. */
    struct buffer key;
};

/* The longest rule for the nodes below path[at], and how many levels it spans. */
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

static const struct layer_node *translate(struct translator *translator, const struct layer_node *node)
{
    const struct layer_node *golden = translator->golden.root;

    for (const struct layer_node *up = node; up; up = up->parent)
        translator->path[up->depth] = up;
    for (size_t at = 0, levels; at < node->depth; at += levels) {
        struct mapping_entry *rule = find_rule(translator, at, node->depth, &levels);

        golden = layer_tree_descend(&translator->golden, golden, rule ? rule->to : translator->path[at + 1]->name);
        if (rule)
            entry_mark(rule, golden != NULL);
    }
    return golden;
}

static void pair_nodes(struct translator *translator, const struct call *target_ops, const struct call **pairs)
{
    for (const struct layer_node *node = translator->target.root; node; node = node->next) {
        bool has_ops = node->first[PHASE_FORWARD] || node->first[PHASE_BACKWARD] || node->first[PHASE_GRADIENTS];
        const struct layer_node *golden = has_ops ? translate(translator, node) : NULL;

        for (size_t kind = 0; golden && kind < LAYER_STATE_COUNT; kind++)
            for (const struct layer_op *a = node->first[kind], *b = golden->first[kind]; a && b;
                 a = a->next, b = b->next)
                pairs[a->op - target_ops] = b->op;
    }
}

static bool has_tree(const struct tree *dump)
{
    return dump->stacks && dump->stacks->by_label.count && dump->listed_count;
}

void translate_layers(struct translation *translation, struct mapping *mapping)
{
    const struct tree *target = translation->target.tree, *golden = translation->golden.tree;

    if (!has_tree(target) || !has_tree(golden))
        return;
    const struct call *ops = target->dump->calls;
    const struct call **pairs = translation->calls =
        ARENA_ARRAY(translation->arena, const struct call *, target->dump->call_count);
    struct translator translator = {.mapping = mapping};
    struct arena scratch = {0};
    size_t depth = 0;

    layer_tree_build(&translator.target, &scratch, target);
    layer_tree_build(&translator.golden, &scratch, golden);
    for (const struct layer_node *node = translator.target.root; node; node = node->next)
        depth = MAX(depth, node->depth);
    translator.path = ARENA_ARRAY(&scratch, const struct layer_node *, depth + 1);
    pair_nodes(&translator, ops, pairs);
    for (size_t i = 0; i < target->dump->call_count; i++)
        if (!layer_op_has_path(&ops[i]))
            pairs[i] = dump_find(golden->dump, ops[i].label);

    layer_tree_fini(&translator.target);
    layer_tree_fini(&translator.golden);
    buffer_free(&translator.key);
    arena_free(&scratch);
}
