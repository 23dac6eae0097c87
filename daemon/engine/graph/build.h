/* build.h - a graph is a tree that is made ready to be shown. It takes time linear in the size of a rank's files. */
#pragma once

#include "engine/model/tree.h"

/* Reads the dump at `path`. Its nodes get their values and stacks, those whose parent is absent are left out, and each
 * run of APIs at the top is gathered in a collection. Returns the arranged graph, or NULL if a file is bad. `progress`
 * may be NULL. */
struct tree *graph_load(struct arena *arena, const char *path, int64_t rank, const struct read_progress *progress,
                        struct error *err);

/* A sentence about the calls that are in the files but not in the tree, on the heap. NULL if none are. */
char *graph_describe_omissions(const struct tree *graph);

/* Gives pages to the nodes of matched graphs, unless the target's dump recorded them, and returns how
 * many the target has. `golden` may be NULL. */
int64_t graph_assign_pages(struct tree *target, struct tree *golden);
