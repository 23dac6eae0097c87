/* result_files.h - finds each rank's newest table in a folder of compare's results. */
#pragma once

#include "base/arena.h"
#include "engine/job/env.h"

struct result_file {
    const char *path;
    int64_t rank;
    uint64_t stamp;
    uint64_t part; /* From 1; 0 for a table in one file. */
    bool is_xlsx;
    bool is_misnamed; /* It starts as a result of its rank does, and then goes astray. */
};

/* One table, in the order of its parts. */
struct rank_files {
    const struct result_file *parts;
    size_t count;
};

/* Sorted by rank; `count` is at least two. Other files are ignored. */
const struct rank_files *result_files_find(struct arena *arena, const char *folder, struct job_env *env, size_t *count,
                                           struct error *err);
