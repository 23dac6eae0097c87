/* -lm: pairs calls by their place in the model, after translating the target's paths by the user's rules. */
#include "engine/pair/mapping/mapping.h"
#include "engine/pair/mapping/paths.h"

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
    paths_build(&translator.target, &scratch, target);
    paths_build(&translator.golden, &scratch, golden);
    translator.path = ARENA_ARRAY(&scratch, const struct path_part *, translator.target.parts.count + 1);
    for (struct path_part **part = translator.target.list; *part; part++)
        if ((*part)->has_calls)
            pair_part(&translator, *part, translation);
    for (size_t i = 0; i < target->dump->call_count; i++)
        if (!call_has_path(&target->dump->calls[i]))
            translation->calls[i] = dump_find(golden->dump, target->dump->calls[i].label);
    buffer_free(&translator.target.key);
    buffer_free(&translator.golden.key);
    buffer_free(&translator.key);
    arena_free(&scratch);
}
