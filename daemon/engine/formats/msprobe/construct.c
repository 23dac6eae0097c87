#include "engine/formats/msprobe/construct.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "engine/formats/json/pyjson.h"

struct loader {
    struct construct *construct;
    struct arena *arena;
    struct pyjson *reader;
    VECTOR(struct construct_entry) entries;
};

static bool is_micro_step(const struct pyval *value)
{
    return value->kind == PY_INT && value->integer >= 0 && value->integer < INT32_MAX;
}

/* A parent is nearly always listed earlier, and then shares that entry's name. */
static struct str keep_parent(struct loader *loader, struct str parent)
{
    const struct map_entry *listed = map_find(&loader->construct->index, parent);

    return listed ? listed->key : arena_str(loader->arena, parent);
}

static bool read_entry(struct loader *loader, struct str name, struct error *err)
{
    struct construct_entry entry = {0};
    struct pyval value;
    bool added;

    if (!pyjson_read(loader->reader, &value, err))
        return false;
    if (str_equal(name, STR("megatron_micro_step_number"))) {
        if (!is_micro_step(&value))
            return pyjson_reject(loader->reader, err, "megatron_micro_step_number should be a count");
        loader->construct->has_micro_steps = true;
        loader->construct->micro_step_number = value.integer;
        return true;
    }
    if (value.kind == PY_LIST && value.count == 2 && is_micro_step(&value.items[1])) {
        entry.micro_step = value.items[1].integer;
        value = value.items[0];
    }
    if (value.kind != PY_STR && value.kind != PY_NONE)
        return pyjson_reject(loader->reader, err, "the parent of %.*s should be a name, null or [name, micro-step]",
                             STR_ARG(name));
    if (value.kind == PY_STR)
        entry.parent = keep_parent(loader, pyval_str(&value));

    struct map_entry *slot = map_put_copy(&loader->construct->index, name, &added);
    entry.name = slot->key;
    if (added) {
        slot->number = loader->entries.count;
        VECTOR_PUSH(loader->entries, entry);
    } else if (slot->number < loader->entries.count) {
        loader->entries.items[slot->number] = entry;
    }
    return true;
}

const struct construct *construct_load(struct arena *arena, const char *path, struct error *err)
{
    struct construct *construct = ARENA_NEW(arena, struct construct);
    struct loader loader = {.construct = construct, .arena = arena, .reader = pyjson_open(path, err)};
    enum pyjson_step step = PYJSON_FAILED;
    struct str name;

    map_init(&construct->index, arena, 0);
    if (loader.reader && pyjson_enter(loader.reader, "construct.json", err))
        while ((step = pyjson_next_key(loader.reader, &name, err)) == PYJSON_KEY && read_entry(&loader, name, err))
            continue;
    bool ok = step == PYJSON_END && pyjson_finish(loader.reader, err);
    construct->count = loader.entries.count;
    construct->entries = arena_copy(arena, loader.entries.items, construct->count * sizeof *construct->entries);
    free(loader.entries.items);
    pyjson_close(loader.reader);
    return ok ? construct : NULL;
}

const struct construct_entry *construct_find(const struct construct *construct, struct str name)
{
    const struct map_entry *slot = construct ? map_find(&construct->index, name) : NULL;

    return slot ? &construct->entries[slot->number] : NULL;
}
