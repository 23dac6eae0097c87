/* merge.h - folds the ranks of one data-parallel replica into one graph of the whole model.
 *
 * It loses no call and hides no NaN. It goes by names and statistics, and assumes Megatron's names. Time is linear in
 * the size of the replica's dumps, and memory holds them all. members.h leads from a node back to the ranks.
 */
#pragma once

#include "engine/assemble/replicas.h"
#include "engine/graph/graph.h"

struct merge_options {
    bool overflow_check;
    const struct read_progress *progress; /* May be NULL. Called from any worker. */
};

/* Sentences for the user, on the heap, each NULL if there is nothing to say. */
enum merge_warning { WARNING_OMISSIONS, WARNING_MISFIT, MERGE_WARNING_COUNT };

struct merged_graph {
    struct tree *graph; /* Arranged. Its source is the head's. */
    int64_t page_count; /* The head's. */
    char *warnings[MERGE_WARNING_COUNT];
    struct arena *arenas; /* One for each rank. */
    size_t rank_count;
};

/* Reads the ranks side by side on the pool. Returns NULL if a file is bad. */
struct merged_graph *replica_merge(const struct replica *replica, const struct merge_options *options,
                                   struct parallel *parallel, struct error *err);
/* Takes NULL. */
void merged_graph_destroy(struct merged_graph *merged);
