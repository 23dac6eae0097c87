/* units.h - the steps and ranks that a job turns into graphs. */
#pragma once

#include "engine/assemble/replicas.h"
#include "engine/report/visdb.h"

struct graph_unit {
    struct unit_id id;                          /* As stored: 0 where the given folder's content does not tell. */
    const char *folders[SIDE_COUNT];            /* The golden one is NULL in a build. */
    const struct replica *replicas[SIDE_COUNT]; /* NULL without a merge. The folders are those of the heads. */
};

/* By step, then by rank. There is at least one. */
struct graph_units {
    struct graph_unit *items;
    size_t count;
};

struct unit_search {
    const char *paths[SIDE_COUNT]; /* The golden one may be NULL. */
    const struct layout *layouts;  /* One for each side, which must outlive the units; NULL without a merge. */
    bool merges_lone_folders;      /* msprobe does not join the collections of a folder of one rank. */
};

/* Takes what both sides have, and warns of the rest. */
bool graph_units_find(struct arena *arena, struct job_env *env, const struct unit_search *search,
                      struct graph_units *units, struct error *err);
