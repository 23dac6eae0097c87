/* construct.h - construct.json: the module call that encloses each op. It lives as long as the arena.
 *
 * Nothing is checked here: a parent may be unlisted, and parents may form a cycle.
 */
#pragma once

#include "base/error.h"
#include "base/map.h"

struct construct_entry {
    struct str name;
    struct str parent; /* Empty at the top. */
    int64_t micro_step;
};

struct construct {
    const struct construct_entry *entries; /* In file order. */
    size_t count;
    bool has_micro_steps;
    int64_t micro_step_number; /* megatron_micro_step_number, which is not among the entries. */
    struct map index;
};

/* A missing file gives NULL with err->errno_value set to ENOENT. */
const struct construct *construct_load(struct arena *arena, const char *path, struct error *err);

/* NULL if the op is not listed, or `construct` is NULL. */
const struct construct_entry *construct_find(const struct construct *construct, struct str name);
