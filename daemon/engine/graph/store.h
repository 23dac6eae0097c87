/* store.h - puts graphs into the database, and judges the target's nodes on the way.
 *
 * A graph is cut into parts that any worker may take, so a lone rank uses every core. A part judges a
 * few nodes and writes them at once, while their lines are still in the processor's cache.
 */
#pragma once

#include "engine/graph/links.h"
#include "engine/graph/verdicts.h"

struct graph_store;

/* With `shows_overflow`, links show a partner's overflow level in place of its verdict. */
struct graph_store *graph_store_create(struct visdb *db, struct job_env *env, bool shows_overflow);
/* Takes NULL. */
void graph_store_destroy(struct graph_store *store);

/* One graph, or two that are matched. */
struct graph_pair {
    struct tree *graphs[SIDE_COUNT]; /* Arranged. The golden one may be NULL. */
    struct stored_graph *stored[SIDE_COUNT];
    const struct comparison *comparison; /* NULL without a golden graph. */
    size_t unit;                         /* For progress, which goes on from here: */
    double progress_from;
};

/* Writes all rows but those of nodes with a `link`, which it holds. Several threads may call it. */
bool graph_store_add(struct graph_store *store, const struct graph_pair *pair, struct error *err);

/* Writes the held rows of one side of a step. Its graphs are in ascending order of rank. */
void graph_store_link(struct graph_store *store, const struct stored_graph **graphs, size_t count);
