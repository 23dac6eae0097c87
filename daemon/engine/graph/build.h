/* build.h - one rank's files become a graph, in time linear in their size. */
#pragma once

#include "engine/graph/graph.h"

/* Makes a tree a graph: gives its nodes their values and stacks, leaves out those whose parent is absent, and gathers
 * each run of APIs at the top in a collection. */
void graph_build(struct tree *tree);

/* Reads the dump at `path`. Returns an arranged graph, or NULL if a file is bad. `progress` may be NULL. */
struct tree *graph_load(struct arena *arena, const char *path, int64_t rank, const struct read_progress *progress,
                        struct error *err);

/* A sentence about the calls that are in the files but not in the tree, on the heap. NULL if none are. */
char *graph_describe_omissions(const struct tree *graph);
