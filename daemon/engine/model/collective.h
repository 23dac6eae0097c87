/* collective.h - the collectives that benchmarks run, by names such as "allreduce". */
#pragma once

#include "base/str.h"

/* How the data moves. */
enum traffic { TRAFFIC_UNKNOWN, TRAFFIC_RING, TRAFFIC_ALL_PAIRS, TRAFFIC_CHAIN, TRAFFIC_ONE_PAIR };

struct collective {
    struct str name;
    enum traffic traffic;
    unsigned laps; /* Of the ring; 0 for one that takes a single step. */
    bool reduces;
};

/* NULL if the name is not known. */
const struct collective *collective_find(struct str name);
/* The longest known name in the text, or an empty one. */
struct str collective_name_in(struct str text);

/* Whether its cost can be told. These two take NULL. */
static inline bool collective_has_model(const struct collective *collective)
{
    return collective && collective->traffic != TRAFFIC_UNKNOWN;
}

/* The share of the buffer that crosses each link of a ring: bus bandwidth over algorithm bandwidth. 0 if unknown. */
double collective_bus_factor(const struct collective *collective, double ranks);
