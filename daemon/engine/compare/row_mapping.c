#include "engine/compare/row_mapping.h"

#include <stdlib.h>

#include "engine/compare/layer_rows.h"
#include "engine/pair/mapping/api_mapping.h"
#include "engine/pair/mapping/cell_mapping.h"

/* In order of precedence. */
enum mapping_kind { MAPPING_API, MAPPING_CELL, MAPPING_LAYER, MAPPING_DATA, MAPPING_KIND_COUNT };

struct row_mapping {
    enum mapping_kind kind;
    struct api_mapping *apis;
    struct layer_mapping *layers;
    struct name_table names;      /* For -cm and -dm. */
    const struct needles *pieces; /* For -cm. */
    atomic_bool was_applied;
};

/* No name equals it, since names are UTF-8. */
#define KEY_OF_NOTHING STR("\xff")

static bool load_file(struct row_mapping *mapping, struct arena *arena, const char *path, struct job_env *env,
                      struct error *err)
{
    switch (mapping->kind) {
    case MAPPING_API:
        return (mapping->apis = api_mapping_load(arena, path, env, err)) != NULL;
    case MAPPING_LAYER:
        return (mapping->layers = layer_mapping_load(arena, path, err)) != NULL;
    case MAPPING_CELL:
        if (!name_table_load(&mapping->names, arena, path, "fc1.Dense: fc_in.Linear", err))
            return false;
        mapping->pieces = cell_mapping_pieces(arena, &mapping->names);
        return true;
    default:
        return *path ? name_table_load(&mapping->names, arena, path, "<target row>: <golden row>", err)
                     : error_set(err, "-dm needs a file");
    }
}

bool row_mapping_load(struct arena *arena, struct job_env *env, const struct compare_options *options,
                      struct row_mapping **mapping, struct error *err)
{
    static const char *const flags[MAPPING_KIND_COUNT] = {"-am", "-cm", "-lm", "-dm"};
    const char *paths[MAPPING_KIND_COUNT] = {options->api_mapping, options->cell_mapping, options->layer_mapping,
                                             options->data_mapping};

    *mapping = NULL;
    for (unsigned kind = 0; kind < MAPPING_KIND_COUNT; kind++) {
        if (paths[kind] && *mapping) {
            env_warn(env, "%s is not used: only one mapping applies, and %s comes first", flags[kind],
                     flags[(*mapping)->kind]);
        } else if (paths[kind]) {
            *mapping = ARENA_NEW(arena, struct row_mapping);
            (*mapping)->kind = kind;
        }
    }
    return !*mapping || load_file(*mapping, arena, paths[(*mapping)->kind], env, err);
}

void row_mapping_warn_unused(const struct row_mapping *mapping, struct job_env *env)
{
    if (!mapping || !mapping->was_applied)
        return;
    if (mapping->apis)
        api_mapping_warn_unused(mapping->apis, env);
    else if (mapping->layers)
        layer_mapping_warn_unused(mapping->layers, env);
    else
        entry_uses_warn(mapping->names.file, mapping->names.entries, mapping->names.count, env);
}

void row_mapping_pass(struct row_mapping *mapping, struct part *part)
{
    if (!mapping)
        return;
    mapping->was_applied = part_total(part, mapping->was_applied) > 0;
    if (mapping->apis)
        api_mapping_pass(mapping->apis, part);
    else if (mapping->layers)
        layer_mapping_pass(mapping->layers, part);
    else
        entry_uses_pass(mapping->names.entries, mapping->names.count, part);
}

/* The part of the key that stands for the op, renumbered or not. */
static struct str key_head(const struct row *row)
{
    return str_slice(row->key, 0, row->key.len - row_suffix(row).len);
}

static void rename_apis(struct row_mapping *mapping, struct pairing *pairing)
{
    struct rows *target = &pairing->target;
    const struct map *rules = api_mapping_rules(mapping->apis, pairing->arena, target->dump, pairing->golden.dump);
    struct buffer key = {0};

    for (struct row *row = target->items; row < target->items + target->count; row++) {
        const struct api_rule *rule = api_rule_find(rules, row->key);
        struct str head = key_head(row);

        if (!rule || head.len < rule->from.len)
            continue;
        key.len = 0;
        buffer_add(&key, rule->to);
        buffer_add(&key, str_skip(head, rule->from.len));
        row->key = api_rule_add_suffix(rule, &key, row->value, row_suffix(row))
                       ? arena_str(pairing->arena, buffer_str(&key))
                       : KEY_OF_NOTHING;
    }
    buffer_free(&key);
}

/* An entry that changed the keys of the op whose first row is `row`. */
struct renaming {
    struct entry_use *entry;
    size_t row;
};

static bool op_found_golden(const struct pairing *pairing, size_t row)
{
    for (size_t end = rows_op_end(&pairing->target, row); row < end; row++)
        if (pairing->matches[row].golden || pairing->matches[row].dtype_refused)
            return true;
    return false;
}

static void match_cells(const struct row_mapping *mapping, struct pairing *pairing,
                        void (*match_keys)(struct pairing *))
{
    struct rows *target = &pairing->target;
    VECTOR(struct renaming) renamings = {0};
    struct cell_renamer renamer;
    struct buffer renamed = {0};
    struct str head = {0};

    cell_renamer_init(&renamer, &mapping->names, mapping->pieces, pairing->golden.dump);
    for (size_t i = 0; !target->dump->is_debug && i < target->count; i++) {
        struct row *row = &target->items[i];

        if (!str_equal(key_head(row), head)) {
            head = key_head(row);
            renamed.len = 0;
            cell_renamer_add_name(&renamer, &renamed, head);
            for (size_t j = 0; j < renamer.used.count; j++)
                VECTOR_PUSH(renamings, (struct renaming){renamer.used.items[j], i});
        }
        if (!str_equal(buffer_str(&renamed), head))
            row->key = arena_concat(pairing->arena, buffer_str(&renamed), row_suffix(row));
    }
    match_keys(pairing);
    for (size_t i = 0; i < renamings.count; i++)
        entry_use_mark(renamings.items[i].entry,
                       op_found_golden(pairing, renamings.items[i].row) ? REACH_GOLDEN : REACH_TARGET);
    cell_renamer_fini(&renamer);
    buffer_free(&renamed);
    free(renamings.items);
}

static void apply_data_mapping(const struct name_table *table, struct pairing *pairing)
{
    const struct rows *golden = &pairing->golden;
    struct map by_name;

    map_init(&by_name, pairing->arena, golden->count);
    for (size_t i = golden->count; i-- > 0;)
        map_put(&by_name, golden->items[i].name, NULL)->pointer = &golden->items[i];
    for (size_t i = 0; i < pairing->target.count; i++) {
        struct entry_use *entry = map_get(&table->index, pairing->target.items[i].name);

        if (!entry)
            continue;
        const struct row *row = pairing->matches[i].golden = map_get(&by_name, entry->to);
        entry_use_mark(entry, row || str_equal(entry->to, STR("N/A")) ? REACH_GOLDEN : REACH_TARGET);
    }
}

bool row_mapping_match(struct row_mapping *mapping, struct pairing *pairing, void (*match_keys)(struct pairing *),
                       struct error *err)
{
    if (mapping->kind == MAPPING_API) {
        rename_apis(mapping, pairing);
        match_keys(pairing);
    } else if (mapping->kind == MAPPING_CELL) {
        match_cells(mapping, pairing, match_keys);
    } else if (mapping->kind == MAPPING_LAYER && !layer_rows_match(mapping->layers, pairing, err)) {
        return false;
    }
    if (!pairing->matches) {
        pairing->matches = match_exactly(pairing->arena, &pairing->target, &pairing->golden);
        /* Whoever names the rows that should meet has no use for the condition on dtypes. */
        if (mapping->names.count)
            apply_data_mapping(&mapping->names, pairing);
        else
            match_refuse_dtypes(pairing->matches, &pairing->target, pairing->judging.crosses_frameworks);
    }
    mapping->was_applied = true;
    return true;
}
