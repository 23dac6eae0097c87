/* -am: gives the target's APIs the golden's names, and their arguments the golden's places. */
#include "engine/formats/spelling.h"
#include "engine/pair/mapping/mapping.h"

enum { COLUMN_MS, COLUMN_PT, COLUMN_COUNT };

struct entry_text {
    struct str apis[COLUMN_COUNT];
    struct yaml_texts slots[COLUMN_COUNT][SECTION_COUNT];
    bool has_slots[SECTION_COUNT];
};

static bool read_key(const struct yaml_file *file, const struct yaml_pair *pair, struct entry_text *entry,
                     struct job_env *env, struct error *err)
{
    size_t side = str_starts_with(pair->key, STR("ms_")) ? COLUMN_MS : COLUMN_PT;
    struct str key = side == COLUMN_MS || str_starts_with(pair->key, STR("pt_")) ? str_skip(pair->key, 3) : STR("");

    if (str_equal(key, STR("api"))) {
        entry->apis[side] = pair->value.text;
        return yaml_expect(file, &pair->value, YAML_TEXT, "an API's name, such as Functional.abs", err);
    }
    /* msprobe's manual says "outputs" where its code says "output". */
    key = str_equal(key, STR("outputs")) ? section_name(SECTION_OUTPUT) : key;
    for (enum section section = 0; section <= SECTION_GRADIENTS; section++) {
        if (str_equal(key, section == SECTION_INPUT ? STR("args") : section_name(section))) {
            entry->has_slots[section] |= !pair->value.is_null;
            return yaml_texts(file, &pair->value, "a position or a keyword", &entry->slots[side][section], err);
        }
    }
    env_warn(env, "%s: line %zu: \"%.*s\" is not a key of an API mapping, and is ignored", file->path, pair->line,
             STR_ARG(pair->key));
    return true;
}

static struct api_rule make_rule(struct arena *arena, const struct entry_text *entry, size_t from, size_t to)
{
    struct api_rule rule = {.from = entry->apis[from], .to = entry->apis[to]};

    for (enum section section = 0; section < SECTION_COUNT; section++) {
        rule.moves[section] = entry->has_slots[section];
        if (rule.moves[section] && !rule.places.arena)
            map_init(&rule.places, arena, 0);
        /* Backwards, so that the first of two equal slots counts. */
        for (size_t i = entry->slots[from][section].count; i-- > 0;) {
            struct str own = place_suffix(arena, section, entry->slots[from][section].items[i].text);
            struct str other = place_suffix(arena, section, entry->slots[to][section].items[i].text);

            map_put(&rule.places, own, NULL)->pointer = arena_copy(arena, &other, sizeof other);
        }
    }
    return rule;
}

static bool add_entry(struct mapping *mapping, struct arena *arena, const struct yaml_value *value, struct job_env *env,
                      struct error *err)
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
    for (size_t side = 0; side < COLUMN_COUNT; side++)
        mapping->api_rules[mapping->count * COLUMN_COUNT + side] = make_rule(arena, &entry, side, !side);
    mapping->entries[mapping->count++] =
        (struct mapping_entry){.line = value->line, .from = entry.apis[COLUMN_MS], .to = entry.apis[COLUMN_PT]};
    return true;
}

bool read_apis(struct mapping *mapping, struct arena *arena, struct job_env *env, struct error *err)
{
    const struct yaml_value *root = &mapping->file->root;
    bool is_one_entry = root->kind == YAML_MAP && root->count;

    if (root->kind != YAML_MAP && !yaml_expect(mapping->file, root, YAML_LIST, "a list of entries", err))
        return false;
    size_t count = is_one_entry ? 1 : root->count;
    mapping->entries = ARENA_ARRAY(arena, struct mapping_entry, count);
    mapping->api_rules = ARENA_ARRAY(arena, struct api_rule, count * COLUMN_COUNT);
    for (size_t i = 0; i < count; i++)
        if (!add_entry(mapping, arena, is_one_entry ? root : &root->items[i], env, err))
            return false;
    return true;
}

/* The APIs that have values, in order of first use. An entry's pointer is free for the API's rule. */
static struct map list_apis(struct arena *arena, const struct dump *dump)
{
    bool *is_listed = ARENA_ARRAY(arena, bool, dump->callee_count);
    struct map apis;

    map_init(&apis, arena, 0);
    for (const struct call *call = dump->calls; !dump->is_debug && call < dump->calls + dump->call_count; call++) {
        if (call->value_count && !is_listed[call->callee->index])
            map_put(&apis, label_api(call->callee->label), NULL);
        is_listed[call->callee->index] |= call->value_count > 0;
    }
    return apis;
}

static void add_rename(struct map *apis, struct str from, struct str to)
{
    struct map_entry *api = map_find(apis, from);
    struct api_rule rule = {.from = from, .to = to};

    if (api && !str_equal(from, to))
        api->pointer = arena_copy(apis->arena, &rule, sizeof rule);
}

/* The built-in names lead from MindSpore to PyTorch. Between other pairs, an API that both sides have keeps its
 * name, and for a MindSpore golden the names are read backwards. */
static void add_built_in(struct map *target, const struct map *golden, bool from_mindspore, bool to_mindspore)
{
    for (size_t i = 0; i < target->count; i++) {
        struct str api = target->entries[i].key;

        if ((from_mindspore && !to_mindspore) || !map_find(golden, api))
            add_rename(target, api, api_in_pytorch(target->arena, api));
    }
    for (size_t i = golden->count; to_mindspore && !from_mindspore && i-- > 0;) {
        struct str api = api_in_pytorch(target->arena, golden->entries[i].key);

        if (!map_find(golden, api))
            add_rename(target, api, golden->entries[i].key);
    }
}

/* ms_api is the target's. But a file made for a MindSpore target also serves with the sides swapped. */
static void add_entries(struct mapping *mapping, struct map *target, const struct map *golden, bool may_swap)
{
    for (size_t i = 0; i < mapping->count; i++) {
        for (size_t side = 0; side < (may_swap ? COLUMN_COUNT : 1); side++) {
            struct api_rule *rule = &mapping->api_rules[i * COLUMN_COUNT + side];
            struct map_entry *api = map_find(target, rule->from);
            bool in_golden = map_find(golden, rule->to) != NULL;

            if (api && (side == COLUMN_MS || in_golden))
                entry_mark(&mapping->entries[i], in_golden);
            if (api && in_golden) {
                api->pointer = rule;
                break;
            }
        }
    }
}

void translate_apis(struct translation *translation, struct mapping *mapping)
{
    const struct dump *target = translation->target.dump, *golden = translation->golden.dump;
    struct arena *arena = translation->arena;
    struct map apis = list_apis(arena, target), golden_apis = list_apis(arena, golden);
    bool from_mindspore = target->framework == FRAMEWORK_MINDSPORE;
    bool to_mindspore = golden->framework == FRAMEWORK_MINDSPORE;

    add_built_in(&apis, &golden_apis, from_mindspore, to_mindspore);
    add_entries(mapping, &apis, &golden_apis, to_mindspore && !from_mindspore);
    translation->rules = ARENA_ARRAY(arena, const struct api_rule *, target->callee_count);
    for (size_t i = 0; i < target->call_count; i++) {
        const struct callee *callee = target->calls[i].callee;
        const struct api_rule *rule = translation->rules[callee->index] = map_get(&apis, label_api(callee->label));

        if (rule)
            translation->labels[i] = label_with_api(arena, translation->labels[i], rule->to);
    }
}
