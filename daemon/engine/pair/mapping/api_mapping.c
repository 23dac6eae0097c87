#include "engine/pair/mapping/api_mapping.h"

#include <stdlib.h>

#include "engine/pair/mapping/api_names.h"

enum column { COLUMN_MS, COLUMN_PT, COLUMN_COUNT };

struct api_entry {
    struct api_rule rules[COLUMN_COUNT]; /* With that side as the target. */
};

struct api_mapping {
    const struct yaml_file *file;
    struct api_entry *entries;
    struct entry_use *uses;
    size_t count;
};

/* An entry's keys, less "ms_" or "pt_". msprobe's manual says "outputs" where its code says "output". */
static const struct {
    struct str key;
    enum section section;
} slot_lists[] = {
    {STR_INIT("args"), SECTION_INPUT},
    {STR_INIT("output"), SECTION_OUTPUT},
    {STR_INIT("outputs"), SECTION_OUTPUT},
    {STR_INIT("parameters"), SECTION_PARAMETERS},
    {STR_INIT("parameters_grad"), SECTION_GRADIENTS},
};

struct entry_text {
    struct str apis[COLUMN_COUNT];
    struct yaml_texts slots[COLUMN_COUNT][SECTION_COUNT];
    bool has_slots[SECTION_COUNT];
};

static bool read_key(const struct yaml_file *file, const struct yaml_pair *pair, struct entry_text *entry,
                     struct job_env *env, struct error *err)
{
    enum column side = str_starts_with(pair->key, STR("ms_")) ? COLUMN_MS : COLUMN_PT;
    struct str key = side == COLUMN_MS || str_starts_with(pair->key, STR("pt_")) ? str_skip(pair->key, 3) : STR("");

    if (str_equal(key, STR("api"))) {
        entry->apis[side] = pair->value.text;
        return yaml_expect(file, &pair->value, YAML_TEXT, "an API's name, such as Functional.abs", err);
    }
    for (size_t i = 0; i < ARRAY_LEN(slot_lists); i++) {
        if (str_equal(key, slot_lists[i].key)) {
            entry->has_slots[slot_lists[i].section] |= !pair->value.is_null;
            return yaml_texts(file, &pair->value, "a position or a keyword", &entry->slots[side][slot_lists[i].section],
                              err);
        }
    }
    env_warn(env, "%s: line %zu: \"%.*s\" is not a key of an API mapping, and is ignored", file->path, pair->line,
             STR_ARG(pair->key));
    return true;
}

static struct api_rule make_rule(struct arena *arena, const struct entry_text *entry, enum column from, enum column to)
{
    struct api_rule rule = {.from = entry->apis[from], .to = entry->apis[to]};

    for (size_t section = 0; section < SECTION_COUNT; section++) {
        if (!entry->has_slots[section])
            continue;
        struct map *slots = ARENA_NEW(arena, struct map);
        map_init(slots, arena, 0);
        /* Backwards, so that the first of two equal slots counts. */
        for (size_t i = entry->slots[from][section].count; i-- > 0;)
            map_put(slots, entry->slots[from][section].items[i].text, NULL)->pointer =
                (void *)&entry->slots[to][section].items[i].text;
        rule.slots[section] = slots;
    }
    return rule;
}

static bool add_entry(struct api_mapping *mapping, struct arena *arena, const struct yaml_value *value,
                      struct job_env *env, struct error *err)
{
    const struct yaml_file *file = mapping->file;
    struct entry_text entry = {0};

    if (!yaml_expect(file, value, YAML_MAP, "an entry with ms_api and pt_api", err))
        return false;
    for (size_t i = 0; i < value->count; i++)
        if (!read_key(file, &value->pairs[i], &entry, env, err))
            return false;
    if (!entry.apis[COLUMN_MS].len || !entry.apis[COLUMN_PT].len)
        return yaml_reject(file, value->line, err, "this entry lacks %s",
                           entry.apis[COLUMN_MS].len ? "pt_api" : "ms_api");
    for (size_t section = 0; section < SECTION_COUNT; section++) {
        size_t ms = entry.slots[COLUMN_MS][section].count, pt = entry.slots[COLUMN_PT][section].count;

        if (ms != pt) {
            env_warn(env, "%s: line %zu: this entry is skipped: its %.*s lists differ in length (ms_ has %zu, pt_ %zu)",
                     file->path, value->line, STR_ARG(section_name(section)), ms, pt);
            return true;
        }
    }
    struct entry_use *use = &mapping->uses[mapping->count];
    use->line = value->line;
    use->from = entry.apis[COLUMN_MS];
    use->to = entry.apis[COLUMN_PT];
    mapping->entries[mapping->count++] = (struct api_entry){
        {make_rule(arena, &entry, COLUMN_MS, COLUMN_PT), make_rule(arena, &entry, COLUMN_PT, COLUMN_MS)}};
    return true;
}

struct api_mapping *api_mapping_load(struct arena *arena, const char *path, struct job_env *env, struct error *err)
{
    const struct yaml_file *file = yaml_file_load(arena, path, err);

    if (!file)
        return NULL;
    bool is_one_entry = file->root.kind == YAML_MAP && file->root.count;
    if (file->root.kind != YAML_MAP && !yaml_expect(file, &file->root, YAML_LIST, "a list of entries", err))
        return NULL;

    size_t count = is_one_entry ? 1 : file->root.count;
    struct api_mapping *mapping = ARENA_NEW(arena, struct api_mapping);
    mapping->file = file;
    mapping->entries = ARENA_ARRAY(arena, struct api_entry, count);
    mapping->uses = ARENA_ARRAY(arena, struct entry_use, count);
    for (size_t i = 0; i < count; i++)
        if (!add_entry(mapping, arena, is_one_entry ? &file->root : &file->root.items[i], env, err))
            return NULL;
    return mapping;
}

void api_mapping_warn_unused(const struct api_mapping *mapping, struct job_env *env)
{
    entry_uses_warn(mapping->file, mapping->uses, mapping->count, env);
}

static struct str api_of(struct str op_name)
{
    struct str rest = op_name;

    str_pop_first(&rest);
    str_pop_first(&rest);
    return str_slice(op_name, 0, op_name.len - rest.len - (rest.len > 0));
}

/* The APIs that have rows, in order of first use. */
struct api_set {
    struct map members;
    VECTOR(struct str) names;
};

static void collect_apis(struct api_set *set, struct arena *arena, const struct dump *dump)
{
    *set = (struct api_set){0};
    map_init(&set->members, arena, 0);
    for (size_t i = 0; !dump->is_debug && i < dump->call_count; i++) {
        struct str api = api_of(dump->calls[i].label);
        bool added;

        if (dump->calls[i].value_count && map_put(&set->members, api, &added) && added)
            VECTOR_PUSH(set->names, api);
    }
}

static void add_rename(struct map *rules, struct str from, struct str to)
{
    struct api_rule rule = {.from = from, .to = to};

    if (!str_equal(from, to))
        map_put(rules, from, NULL)->pointer = arena_copy(rules->arena, &rule, sizeof rule);
}

/* The built-in names lead from MindSpore to PyTorch. Between other pairs, an API that both sides have keeps its
 * name, and for a MindSpore golden the names are read backwards. */
static void add_built_in(struct map *rules, const struct api_set *target, const struct api_set *golden,
                         bool from_mindspore, bool to_mindspore)
{
    for (size_t i = 0; i < target->names.count; i++) {
        struct str api = target->names.items[i];

        if ((from_mindspore && !to_mindspore) || !map_find(&golden->members, api))
            add_rename(rules, api, api_in_pytorch(rules->arena, api));
    }
    for (size_t i = golden->names.count; to_mindspore && !from_mindspore && i-- > 0;) {
        struct str api = api_in_pytorch(rules->arena, golden->names.items[i]);

        if (!map_find(&golden->members, api))
            add_rename(rules, api, golden->names.items[i]);
    }
}

const struct map *api_mapping_rules(struct api_mapping *mapping, struct arena *arena, const struct dump *target,
                                    const struct dump *golden)
{
    bool from_mindspore = target->framework == FRAMEWORK_MINDSPORE;
    bool to_mindspore = golden->framework == FRAMEWORK_MINDSPORE;
    struct map *rules = ARENA_NEW(arena, struct map);
    struct api_set target_apis, golden_apis;

    map_init(rules, arena, 0);
    collect_apis(&target_apis, arena, target);
    collect_apis(&golden_apis, arena, golden);
    add_built_in(rules, &target_apis, &golden_apis, from_mindspore, to_mindspore);
    for (size_t i = 0; i < mapping->count; i++) {
        /* ms_api is the target's. But a file made for a MindSpore target also serves with the sides swapped. */
        for (size_t side = 0; side < (to_mindspore && !from_mindspore ? COLUMN_COUNT : 1); side++) {
            struct api_rule *rule = &mapping->entries[i].rules[side];
            bool in_golden = map_find(&golden_apis.members, rule->to) != NULL;

            if (!map_find(&target_apis.members, rule->from) || (side != COLUMN_MS && !in_golden))
                continue;
            entry_use_mark(&mapping->uses[i], in_golden ? REACH_GOLDEN : REACH_TARGET);
            if (in_golden) {
                map_put(rules, rule->from, NULL)->pointer = rule;
                break;
            }
        }
    }
    free(target_apis.names.items);
    free(golden_apis.names.items);
    return rules;
}

const struct api_rule *api_rule_find(const struct map *rules, struct str op_name)
{
    return map_get(rules, api_of(op_name));
}

bool api_rule_add_suffix(const struct api_rule *rule, struct buffer *out, const struct value *value, struct str own)
{
    enum section section = value->place->section;

    if (!rule->slots[section]) {
        buffer_add(out, own);
        return true;
    }
    struct str slot = value->place->suffix;
    str_pop_first(&slot);
    if (section != SECTION_GRADIENTS)
        str_pop_first(&slot);
    const struct str *golden_slot = map_get(rule->slots[section], slot);
    if (!golden_slot)
        return false;

    /* A saved tensor is named by its file, which says "kwargs" for a keyword. */
    bool is_saved_keyword =
        section == SECTION_INPUT && value_file(value).len && !str_is_digits(str_segment(*golden_slot, 0));
    if (section != SECTION_GRADIENTS) {
        buffer_add_char(out, '.');
        buffer_add(out, is_saved_keyword ? STR("kwargs") : section_name(section));
    }
    buffer_add_char(out, '.');
    buffer_add(out, *golden_slot);
    return true;
}

void api_mapping_pass(struct api_mapping *mapping, struct part *part)
{
    entry_uses_pass(mapping->uses, mapping->count, part);
}
