/* files.h - the folders and files that msprobe's dumpers write: [graph|pynative/]step<N>/rank<R>/ holds dump.json or
 * debug.json, construct.json and stack.json. Each file is read in one pass.
 */
#pragma once

#include "engine/formats/json/pyval.h"
#include "engine/model/dump.h"
#include "engine/model/run.h"
#include "engine/model/tree.h"

/* These are the functions of its `struct format`, which has their contracts. */

/* Entries of other names are ignored. */
bool folder_open(struct arena *arena, const struct run *like, struct run *run, struct error *err);
bool folder_check_structure(const char *folder, struct error *err);
/* A file whose name is debug.json is read as one. */
struct dump *dump_file_read(struct arena *arena, const char *path, const struct read_progress *progress,
                            struct error *err);
const char *dump_file_tensor_path(struct arena *arena, const struct dump *dump, const struct value *value,
                                  struct error *err);
/* A call that the dump lacks gets a node too. Nothing is checked: a parent may be unlisted, and parents may form a
 * cycle. */
bool construct_read(struct tree *tree, struct error *err);
/* Takes both the grouped and the older, flat form. */
const struct stacks *stack_file_read(struct arena *arena, const char *folder, const char *file, struct error *err);

/* The step and rank that a path such as run/step3/rank1/dump.json spells out. */
struct unit_id unit_from_path(const char *path);
bool folder_holds(const char *folder, const char *name);
/* A process without a rank writes to proc<pid>, or to pid<N> with AclGraphDumper. */
bool folder_is_named_by_pid(struct str name);

/* Reads a call's JSON again, as it is in the file. */
bool dump_read_op(struct arena *arena, const char *path, uint64_t offset, struct pyval *json, struct error *err);

/* Moves each module to where it returned, if AclGraphDumper wrote the calls. Returns whether it did. */
bool acl_graph_reorder(struct call *calls, size_t count, const char *folder);

/* Takes "File <file>, line <line>, in <function>, \n <source>" apart. Any other text is the frame's source. */
struct frame frame_parse(struct str text);
