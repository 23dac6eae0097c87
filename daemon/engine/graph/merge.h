/* merge.h - shows an assembled replica (assemble/assembly.h) as a graph, under the names that msprobe gives a merge.
 *
 * It loses no call and hides no NaN. Each node's `assembled` leads back to the ranks, except in the collections that
 * hold other collections.
 */
#pragma once

#include "engine/assemble/assembly.h"
#include "engine/graph/build.h"

/* Reads the ranks side by side, each into its arena, so any worker may report progress. Returns the assembly's tree, or
 * NULL if a file is bad. */
struct tree *graph_merge(struct assembly *assembly, struct arena *arenas, const struct replica *replica,
                         const struct graph_options *options, struct parallel *parallel, struct error *err);

/* A sentence on the heap if --vpp does not fit the model, and else NULL. */
char *merge_describe_misfit(const struct assembly *assembly);

/* Fails if dumps of this mode cannot be compared in the replica's layout. */
bool replica_check_mode(const struct replica *replica, enum dump_mode mode, struct error *err);
