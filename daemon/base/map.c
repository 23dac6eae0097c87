#include "base/map.h"

#include "base/alloc.h"

/* Twice as many slots as entries, probed in turn. Small slots keep the probing in the cache. */
struct map_slot {
    uint32_t hash;
    uint32_t entry; /* Its index plus 1; 0 marks a free slot. */
};

static void resize(struct map *map, size_t capacity)
{
    if (capacity > UINT32_MAX / 2)
        alloc_fail();
    struct map_slot *slots = ARENA_ARRAY(map->arena, struct map_slot, capacity * 2);
    struct map_entry *entries = arena_alloc(map->arena, capacity * sizeof *entries);
    size_t mask = capacity * 2 - 1;

    for (size_t i = 0; i < map->capacity * 2; i++) {
        if (!map->slots[i].entry)
            continue;
        size_t at = map->slots[i].hash & mask;
        while (slots[at].entry)
            at = (at + 1) & mask;
        slots[at] = map->slots[i];
    }
    if (map->count)
        memcpy(entries, map->entries, map->count * sizeof *entries);
    map->slots = slots;
    map->entries = entries;
    map->capacity = capacity;
}

void map_reserve(struct map *map, size_t expected)
{
    size_t capacity = 8;

    while (capacity <= expected)
        capacity *= 2;
    if (capacity > map->capacity)
        resize(map, capacity);
}

void map_init(struct map *map, struct arena *arena, size_t expected)
{
    *map = (struct map){.arena = arena};
    map_reserve(map, expected);
}

static struct map_slot *probe(const struct map *map, struct str key, uint32_t hash)
{
    size_t mask = map->capacity * 2 - 1;

    for (size_t at = hash & mask;; at = (at + 1) & mask) {
        struct map_slot *slot = &map->slots[at];
        if (!slot->entry || (slot->hash == hash && str_equal(map->entries[slot->entry - 1].key, key)))
            return slot;
    }
}

struct map_entry *map_find(const struct map *map, struct str key)
{
    if (map->count == 0)
        return NULL;
    const struct map_slot *slot = probe(map, key, map_hash(key));
    return slot->entry ? &map->entries[slot->entry - 1] : NULL;
}

void map_prefetch(const struct map *map, uint32_t hash)
{
    __builtin_prefetch(&map->slots[hash & (map->capacity * 2 - 1)]);
}

struct map_entry *map_put(struct map *map, struct str key, bool *added)
{
    return map_put_hashed(map, key, map_hash(key), added);
}

struct map_entry *map_put_hashed(struct map *map, struct str key, uint32_t hash, bool *added)
{
    if (map->count == map->capacity)
        resize(map, map->capacity * 2);
    struct map_slot *slot = probe(map, key, hash);
    if (added)
        *added = !slot->entry;
    if (!slot->entry) {
        map->entries[map->count++] = (struct map_entry){.key = key};
        *slot = (struct map_slot){hash, (uint32_t)map->count};
    }
    return &map->entries[slot->entry - 1];
}

struct map_entry *map_put_copy(struct map *map, struct str key, bool *added)
{
    bool is_new;
    struct map_entry *entry = map_put(map, key, &is_new);

    if (is_new)
        entry->key = arena_str(map->arena, key);
    if (added)
        *added = is_new;
    return entry;
}

struct stacked {
    void *pointer;
    struct stacked *below;
};

void map_push(struct map *map, struct str key, void *pointer)
{
    struct map_entry *entry = map_put_copy(map, key, NULL);

    entry->pointer = arena_copy(map->arena, &(struct stacked){pointer, entry->pointer}, sizeof(struct stacked));
}

void *map_pop(struct map *map, struct str key)
{
    struct map_entry *entry = map_find(map, key);
    const struct stacked *top = entry ? entry->pointer : NULL;

    if (!top)
        return NULL;
    entry->pointer = top->below;
    return top->pointer;
}
