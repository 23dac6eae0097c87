#include "engine/topo/cost.h"

#include <math.h>

enum pattern { RING, ALL_PAIRS, CHAIN, ONE_PAIR };

struct collective {
    const char *name;
    enum pattern pattern;
    unsigned laps; /* Of the ring; 0 for one that takes a single step. */
};

static const struct collective collectives[] = {
    {"allreduce", RING, 2},     {"allgather", RING, 1}, {"reducescatter", RING, 1},
    {"alltoall", ALL_PAIRS, 1}, {"gather", RING, 1},    {"scatter", RING, 1},
    {"broadcast", CHAIN, 0},    {"reduce", CHAIN, 0},   {"sendrecv", ONE_PAIR, 0},
};

const struct collective *collective_find(struct str name)
{
    for (size_t i = 0; i < ARRAY_LEN(collectives); i++) {
        if (str_equal(name, str_from(collectives[i].name)))
            return &collectives[i];
    }
    return NULL;
}

double collective_bus_factor(const struct collective *collective, double ranks)
{
    return collective->laps ? collective->laps * (ranks - 1) / ranks : 1;
}

/* Over the busiest machine, the seconds for each gigabyte of the buffer. */
static double busiest_load(const struct group *group, const struct collective *collective)
{
    double n = (double)group->rank_count, load = 0;
    bool all_pairs = collective->pattern == ALL_PAIRS;

    for (const struct group_part *part = group->parts; part < group->parts + group->part_count; part++) {
        double k = (double)part->rank_count, ports = collective->pattern == ONE_PAIR ? 1 : (double)part->ports;
        double inner = all_pairs ? (k - 1) / n : collective_bus_factor(collective, k);
        double outer = all_pairs ? k * (n - k) / n : collective_bus_factor(collective, n);

        if (part->rank_count > 1)
            load = fmax(load, inner / part->inner_bandwidth);
        if (group->part_count > 1)
            load = fmax(load, outer / (ports * part->outer_bandwidth));
    }
    return load;
}

static double ring_alpha(const struct cluster *cluster, const struct group *group, const struct collective *collective)
{
    double n = (double)group->rank_count, m = (double)group->part_count;
    double net = cluster->ring.inter + group->hop * cluster->switch_latency;

    if (!collective->laps)
        return cluster->ring.base + (m > 1 ? net : cluster->ring.intra);
    return cluster->ring.base + collective->laps * ((n - m) * cluster->ring.intra + (m - 1) * net);
}

static double tree_alpha(const struct cluster *cluster, const struct group *group)
{
    double n = (double)group->rank_count, m = (double)group->part_count;
    double net = cluster->tree.inter + group->hop * cluster->switch_latency;

    return cluster->tree.base + 2 * (n / m - 1) * cluster->tree.intra + log2(m) * net;
}

struct cost cost_of(const struct cluster *cluster, const struct group *group, const struct collective *collective,
                    enum algorithm algorithm)
{
    bool wants_tree = algorithm == ALGORITHM_TREE || (algorithm == ALGORITHM_USUAL && group->part_count > 1);
    struct cost cost = {.algorithm = wants_tree && collective->laps == 2 ? ALGORITHM_TREE : ALGORITHM_RING};

    if (group->rank_count == 1)
        return cost;
    cost.beta = link_beta(group->slowest);
    cost.bound = (struct estimate){ring_alpha(cluster, group, collective), busiest_load(group, collective) / 1000};
    if (cost.algorithm == ALGORITHM_TREE)
        cost.time = (struct estimate){tree_alpha(cluster, group), 2 * cost.beta};
    else
        cost.time = (struct estimate){cost.bound.alpha,
                                      collective_bus_factor(collective, (double)group->rank_count) * cost.beta};
    return cost;
}
