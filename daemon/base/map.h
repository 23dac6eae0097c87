/* map.h - a hash table from text to a number or a pointer, living in an arena.
 *
 * Keys are not copied, so they must outlive the map. There is no removal and no iteration: whoever
 * needs an order keeps an array, which makes every result independent of hashing. Any number of
 * threads may read a map that no longer changes.
 */
#pragma once

#include "base/arena.h"
#include "base/str.h"

struct map_entry {
    struct str key;
    union {
        size_t number;
        void *pointer;
    };
};

struct map {
    struct arena *arena;
    struct map_slot *slots;
    struct map_entry *entries;
    size_t count, capacity;
};

/* `expected` is a hint that saves growing; 0 is fine. */
void map_init(struct map *map, struct arena *arena, size_t expected);
/* The same hint, later. Each time that a map grows, its old arrays stay in the arena. */
void map_reserve(struct map *map, size_t expected);

/* Returns NULL if the key is absent. Entries move at the next map_put. */
struct map_entry *map_find(const struct map *map, struct str key);

/* Returns the key's entry, adding one with a value of zero if needed. `added` may be NULL. A caller
 * that looked up a temporary key may set the new entry's key to a lasting copy of it. */
struct map_entry *map_put(struct map *map, struct str key, bool *added);

/* The same for a long run of keys: with their hashes at hand, the slots of the next ones can be on their way. */
struct map_entry *map_put_hashed(struct map *map, struct str key, uint32_t hash, bool *added);
void map_prefetch(const struct map *map, uint32_t hash);

static inline uint32_t map_hash(struct str key)
{
    return (uint32_t)str_hash(key);
}

/* The key's pointer, or NULL. */
static inline void *map_get(const struct map *map, struct str key)
{
    const struct map_entry *entry = map_find(map, key);

    return entry ? entry->pointer : NULL;
}

/* As map_put, but a new key is copied into the map's arena. */
struct map_entry *map_put_copy(struct map *map, struct str key, bool *added);

/* For a map that keeps a stack of pointers under each key. A new key is copied, and an empty stack pops NULL. */
void map_push(struct map *map, struct str key, void *pointer);
void *map_pop(struct map *map, struct str key);
