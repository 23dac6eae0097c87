/* format.h - what a file format gives the engine. A new format is one more `struct format` in format.c's list. */
#pragma once

#include "engine/model/dump.h"
#include "engine/model/run.h"
#include "engine/model/tree.h"

/* A file of a rank, for those who watch it or weigh it. */
struct rank_file {
    const char *name;
    bool holds_values;
};

struct format {
    bool (*recognises)(const char *path); /* NULL for the last format, which takes the rest and explains it. */
    /* Fills all but the format and the path. If `like` is given, it prefers the kind of dump that that has. */
    bool (*open_run)(struct arena *arena, const struct run *like, struct run *run, struct error *err);
    struct dump *(*read_dump)(struct arena *arena, const char *path, const struct read_progress *progress,
                              struct error *err);
    /* These two fail with ENOENT if there are none. The first records them in a new tree. */
    bool (*read_parents)(struct tree *tree, struct error *err);
    const struct stacks *(*read_stacks)(struct arena *arena, const char *folder, const char *file, struct error *err);
    /* Fails, saying what is missing, unless a rank's folder has values, parents and stacks. */
    bool (*check_structure)(const char *folder, struct error *err);
    /* The file of a value's tensor, which never lies outside the dump's own folder. Fails with ENOENT if none was
     * saved. */
    const char *(*tensor_path)(struct arena *arena, const struct dump *dump, const struct value *value,
                               struct error *err);
    bool is_recording;             /* Its dumps have a `struct recording`, and a rank's files appear whole. */
    const char *parents_file;      /* Beside a dump. For messages. */
    const struct rank_file *files; /* Up to one without a name. */
    const char *tensor_folder;     /* Beside a dump. */
    bool is_checkpoint;            /* It has no calls of its own, so it sets only the first three members. */
};

/* That of a run, a rank or a dump. */
const struct format *format_of(const char *path);
/* The same, or that of checkpoints. Only for a path that the user has named, since it looks through folders. */
const struct format *format_of_input(const char *path);

/* Lists one level of a run, in the arena. A folder that holds no run is no error, but has EXTENT_NONE. `like` is the
 * run that it will be compared with, or NULL. */
bool run_open(struct arena *arena, const char *path, const struct run *like, struct run *run, struct error *err);
bool run_open_as(const struct format *format, struct arena *arena, const char *path, const struct run *like,
                 struct run *run, struct error *err);

/* Returns NULL and fills err if the dump is unreadable or malformed. `progress` may be NULL. */
const struct dump *dump_load(struct arena *arena, const char *path, const struct read_progress *progress,
                             struct error *err);

/* Those of the rank whose dump is in `folder`, or those in `file` unless that is NULL. If there are none, returns NULL
 * with err->errno_value set to ENOENT. */
const struct stacks *dump_stacks(struct arena *arena, const char *folder, const char *file, struct error *err);

/* Where the dump at `path` has its tensor files, if it has any. */
const char *dump_tensor_folder(struct arena *arena, const char *path);
