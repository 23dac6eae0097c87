/* build.h - a graph is a tree that is made ready to be shown. It takes time linear in the size of a rank's files. */
#pragma once

#include "engine/model/run.h"
#include "engine/model/tree.h"

struct graph_options {
    bool overflow_check;                  /* Marks the nodes where NaN, infinity or sudden growth appears. */
    const struct read_progress *progress; /* May be NULL. */
};

/* Reads a rank's dump. Its nodes get their values and stacks, those whose parent is absent are left out, and each run
 * of APIs at the top is gathered in a collection. Returns the arranged graph, or NULL if a file is bad. */
struct tree *graph_load(struct arena *arena, const struct run_part *rank, const struct graph_options *options,
                        struct error *err);

/* A sentence about the calls that are in the files but not in the graphs, on the heap. NULL if none are. */
char *graphs_describe_omissions(struct tree *const *ranks, size_t rank_count);

/* Gives pages to the nodes of matched graphs, unless the target's dump recorded them, and returns how
 * many the target has. `golden` may be NULL. */
int64_t graph_assign_pages(struct tree *target, struct tree *golden);
