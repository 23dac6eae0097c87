/* store.h - puts graphs into the database, and judges the target's nodes on the way.
 *
 * A graph is cut into parts that any worker may take, so a lone rank uses every core. A part judges a
 * few nodes and writes them at once, while their lines are still in the processor's cache.
 */
#pragma once

#include "engine/graph/comparison.h"
#include "engine/plan/plan.h"
#include "engine/report/visdb.h"

struct graph_store;

/* With `shows_overflow`, links show a partner's overflow level in place of its verdict. */
struct graph_store *graph_store_create(struct visdb *db, const struct plan *plan, struct job_env *env,
                                       bool shows_overflow);
/* Takes NULL. */
void graph_store_destroy(struct graph_store *store);

/* One graph, or two that are matched. */
struct graph_pair {
    const struct unit *unit;
    struct tree *graphs[SIDE_COUNT];     /* Arranged. The golden one may be NULL. */
    const struct comparison *comparison; /* NULL without a golden graph. */
    double progress_from;                /* The part of the unit's progress that is made already. */
};

/* Writes all rows but those that may be linked to other ranks, which it holds. Several threads may call it. */
bool graph_store_add(struct graph_store *store, const struct graph_pair *pair, struct error *err);
/* Saves what it holds of a unit, or loads that, after visdb_pass(). */
void graph_store_pass(struct graph_store *store, const struct unit *unit, struct part *part);
/* Writes the held rows, once every unit is there. */
void graph_store_link(struct graph_store *store);
