/* folders.h - finding the steps and ranks of a dump, and pairing those of two. */
#pragma once

#include "base/arena.h"
#include "engine/job/env.h"

struct subfolder {
    int64_t number; /* 0 for "rank", "proc<pid>" and "pid<N>". */
    const char *name, *path;
};

/* Sorted by number. */
struct subfolders {
    struct subfolder *items;
    size_t count;
};

/* What one folder holds. Every other entry is ignored. */
struct dump_folder {
    const char *path;
    bool has_dump, has_debug; /* dump.json, debug.json. */
    struct subfolders steps;
    /* rank<R> and rank; without any of those, the proc<pid> or pid<N> folder if there is exactly one. A
     * bare "rank" beside "rank0" comes first, with the number BARE_RANK. */
    struct subfolders ranks;
    struct subfolders processes; /* All proc<pid> and pid<N> folders. */
};
enum { BARE_RANK = -1 };

/* A process without a rank writes to proc<pid>, or to pid<N> with AclGraphDumper. */
bool folder_is_named_by_pid(struct str name);

bool dump_folder_scan(struct arena *arena, const char *path, struct dump_folder *folder, struct error *err);

/* Fails with what a folder without ranks holds instead, and what to do. */
bool dump_folder_reject(const struct dump_folder *folder, struct error *err);

/* Fails if so many steps, each with the ranks of this one, are too many for one job. */
bool dump_folder_check_size(const struct dump_folder *step, size_t step_count, struct error *err);

struct subfolder_pair {
    const struct subfolder *target, *golden;
};

struct subfolder_pairs {
    struct subfolder_pair *items;
    size_t count;
};

/* Pairs equal numbers. If any pair, it warns of the folders that only one side has. */
struct subfolder_pairs subfolders_pair(struct arena *arena, struct job_env *env, struct subfolders target,
                                       struct subfolders golden);

/* The folders' names for a message: "rank0, rank1, rank2 and 61 more". */
const char *subfolders_describe(struct arena *arena, struct subfolders folders);

/* The step and rank that a path such as run/step3/rank1/dump.json spells out. */
struct unit_id unit_from_path(const char *path);
