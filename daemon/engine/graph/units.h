/* units.h - the steps and ranks that a job turns into graphs. */
#pragma once

#include "engine/dump/layout.h"
#include "engine/report/visdb.h"

struct graph_unit {
    struct unit_id id;               /* As stored: 0 where the given folder's content does not tell. */
    const char *folders[SIDE_COUNT]; /* The golden one is NULL in a build. */
};

/* By step, then by rank. There is at least one. */
struct graph_units {
    struct graph_unit *items;
    size_t count;
};

/* Takes what both sides have, and warns of the rest. `golden` may be NULL. */
bool graph_units_find(struct arena *arena, struct run *run, const char *target, const char *golden,
                      struct graph_units *units, struct error *err);
