#include "engine/pair/mapping/mapping.h"

#include <stdlib.h>

/* A data mapping made for another model misses with every one of its million lines. */
enum { WARNINGS_MAX = 50 };

static const struct {
    const char *flag;
    mapping_reader *read;
    mapping_translator *translate;
} kinds[MAPPING_KIND_COUNT] = {
    [MAPPING_API] = {"-am", read_apis, translate_apis},
    [MAPPING_CELL] = {"-cm", read_cells, translate_cells},
    [MAPPING_LAYER] = {"-lm", read_layers, translate_layers},
    [MAPPING_DATA] = {"-dm", read_values, translate_values},
};

bool mapping_load(struct mapping **mapping, struct arena *arena, const char *const paths[MAPPING_KIND_COUNT],
                  struct job_env *env, struct error *err)
{
    struct mapping *found = NULL;

    for (enum mapping_kind kind = 0; kind < MAPPING_KIND_COUNT; kind++) {
        if (paths[kind] && found) {
            env_warn(env, "%s is not used: only one mapping applies, and %s comes first", kinds[kind].flag,
                     kinds[found->kind].flag);
        } else if (paths[kind]) {
            found = ARENA_NEW(arena, struct mapping);
            found->kind = kind;
            map_init(&found->index, arena, 0);
        }
    }
    *mapping = found;
    return !found || ((found->file = yaml_file_load(arena, paths[found->kind], err)) &&
                      kinds[found->kind].read(found, arena, env, err));
}

bool mapping_is(const struct mapping *mapping, enum mapping_kind kind)
{
    return mapping && mapping->kind == kind;
}

void mapping_translate(struct mapping *mapping, struct translation *translation)
{
    kinds[mapping->kind].translate(translation, mapping);
    if (mapping->kind == MAPPING_LAYER && !translation->calls)
        mapping->units_without_tree++;
    else
        mapping->units_mapped++;
}

void translation_fini(struct translation *translation)
{
    free(translation->values.items);
    free(translation->renamings.items);
}

void mapping_warn_unused(const struct mapping *mapping, struct job_env *env)
{
    if (!mapping)
        return;
    size_t without_tree = mapping->units_without_tree, mapped = mapping->units_mapped, idle = 0;

    if (without_tree)
        env_warn(env,
                 "-lm needs the stacks and the parents of the calls on both sides (dump at level mix or L0); "
                 "%zu of %zu ranks lack them and were matched by name",
                 without_tree, without_tree + mapped);
    if (!mapped)
        return;
    const char *path = mapping->file->path;
    yaml_file_warn_replaced(mapping->file, env);
    if (*path && mapping->file->root.count == 0)
        env_warn(env, "%s: holds no entries", path);
    for (const struct mapping_entry *entry = mapping->entries; entry < mapping->entries + mapping->count; entry++)
        if (!entry->fits_golden && ++idle <= WARNINGS_MAX)
            env_warn(env, "%s: line %zu: \"%.*s\" matches nothing in the %s", path, entry->line,
                     STR_ARG(entry->fits_target ? entry->to : entry->from), entry->fits_target ? "golden" : "target");
    if (idle > WARNINGS_MAX)
        env_warn(env, "%s: %zu more entries match nothing", path, idle - WARNINGS_MAX);
}

void mapping_pass(struct mapping *mapping, struct part *part)
{
    if (!mapping || !part_require(part, part_number(part, mapping->count) == mapping->count))
        return;
    mapping->units_mapped = part_total(part, mapping->units_mapped);
    mapping->units_without_tree = part_total(part, mapping->units_without_tree);
    for (struct mapping_entry *entry = mapping->entries; entry < mapping->entries + mapping->count; entry++) {
        entry->fits_target = part_total(part, entry->fits_target) > 0;
        entry->fits_golden = part_total(part, entry->fits_golden) > 0;
    }
}
