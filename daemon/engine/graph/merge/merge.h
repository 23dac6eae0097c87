/* merge.h - shows an assembled replica (assemble/assembly.h) as a graph, under the names that msprobe gives a merge.
 *
 * It loses no call and hides no NaN. Each node's `assembled` leads back to the ranks, except in the collections that
 * hold other collections.
 */
#pragma once

#include "engine/assemble/assembly.h"
#include "engine/model/tree.h"

struct merge_options {
    bool overflow_check;
    const struct read_progress *progress; /* May be NULL. Called from any worker. */
};

/* Sentences for the user, on the heap, each NULL if there is nothing to say. */
enum merge_warning { WARNING_OMISSIONS, WARNING_MISFIT, MERGE_WARNING_COUNT };

/* Reads the ranks side by side, each into its arena. Returns the assembly's tree, or NULL if a file is bad. */
struct tree *graph_merge(struct assembly *assembly, struct arena *arenas, const struct replica *replica,
                         const struct merge_options *options, struct parallel *parallel, struct error *err);

char *merge_describe(const struct assembly *assembly, enum merge_warning warning);

/* Fails if dumps of this mode cannot be compared in the replica's layout. */
bool replica_check_mode(const struct replica *replica, enum dump_mode mode, struct error *err);
