/* name_table.h - a file of "target name: golden name" lines, as -dm and -cm take. Any thread may read it. */
#pragma once

#include "base/map.h"
#include "engine/pair/mapping/entry_use.h"

struct name_table {
    const struct yaml_file *file;
    struct entry_use *entries; /* In file order. */
    size_t count;
    struct map index; /* From a target name to its entry. */
};

/* A NULL or empty path gives an empty table. `example` is a line of such a file, for errors. */
bool name_table_load(struct name_table *table, struct arena *arena, const char *path, const char *example,
                     struct error *err);
