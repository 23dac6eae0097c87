#include "engine/model/collective.h"

#include "base/macros.h"

/* Longest first. */
static const struct collective collectives[] = {
    {.name = STR_INIT("reducescatterv")},
    {STR_INIT("reducescatter"), TRAFFIC_RING, .laps = 1, .reduces = true},
    {.name = STR_INIT("allgatherv")},
    {.name = STR_INIT("alltoallvc")},
    {STR_INIT("allreduce"), TRAFFIC_RING, .laps = 2, .reduces = true},
    {STR_INIT("allgather"), TRAFFIC_RING, .laps = 1},
    {.name = STR_INIT("alltoallv")},
    {STR_INIT("broadcast"), TRAFFIC_CHAIN, .laps = 0},
    {.name = STR_INIT("hypercube")},
    {STR_INIT("alltoall"), TRAFFIC_ALL_PAIRS, .laps = 1},
    {STR_INIT("sendrecv"), TRAFFIC_ONE_PAIR, .laps = 0},
    {STR_INIT("scatter"), TRAFFIC_RING, .laps = 1},
    {STR_INIT("reduce"), TRAFFIC_CHAIN, .laps = 0, .reduces = true},
    {STR_INIT("gather"), TRAFFIC_RING, .laps = 1},
};

const struct collective *collective_find(struct str name)
{
    for (size_t i = 0; i < ARRAY_LEN(collectives); i++) {
        if (str_equal(name, collectives[i].name))
            return &collectives[i];
    }
    return NULL;
}

struct str collective_name_in(struct str text)
{
    for (size_t i = 0; i < ARRAY_LEN(collectives); i++) {
        if (str_contains(text, collectives[i].name))
            return collectives[i].name;
    }
    return STR("");
}

double collective_bus_factor(const struct collective *collective, double ranks)
{
    if (!collective_has_model(collective) || ranks == 0)
        return 0;
    return collective->laps ? collective->laps * (ranks - 1) / ranks : 1;
}
