#include "engine/topo/cost.h"

#include <math.h>

/* Over the busiest machine, the seconds for each gigabyte of the buffer. */
static double busiest_load(const struct device_group *group, const struct collective *collective)
{
    double n = (double)group->members.count, load = 0;
    bool all_pairs = collective->traffic == TRAFFIC_ALL_PAIRS;

    for (const struct group_part *part = group->parts; part < group->parts + group->part_count; part++) {
        double k = (double)part->rank_count, ports = collective->traffic == TRAFFIC_ONE_PAIR ? 1 : (double)part->ports;
        double inner = all_pairs ? (k - 1) / n : collective_bus_factor(collective, k);
        double outer = all_pairs ? k * (n - k) / n : collective_bus_factor(collective, n);

        if (part->rank_count > 1)
            load = fmax(load, inner / part->inner_bandwidth);
        if (group->part_count > 1)
            load = fmax(load, outer / (ports * part->outer_bandwidth));
    }
    return load;
}

static double ring_alpha(const struct cluster *cluster, const struct device_group *group,
                         const struct collective *collective)
{
    double n = (double)group->members.count, m = (double)group->part_count;
    double net = cluster->ring.inter + group->hop * cluster->switch_latency;

    if (!collective->laps)
        return cluster->ring.base + (m > 1 ? net : cluster->ring.intra);
    return cluster->ring.base + collective->laps * ((n - m) * cluster->ring.intra + (m - 1) * net);
}

static double tree_alpha(const struct cluster *cluster, const struct device_group *group)
{
    double n = (double)group->members.count, m = (double)group->part_count;
    double net = cluster->tree.inter + group->hop * cluster->switch_latency;

    return cluster->tree.base + 2 * (n / m - 1) * cluster->tree.intra + log2(m) * net;
}

struct cost cost_of(const struct cluster *cluster, const struct device_group *group,
                    const struct collective *collective, enum algorithm algorithm)
{
    bool wants_tree = algorithm == ALGORITHM_TREE || (algorithm == ALGORITHM_USUAL && group->part_count > 1);
    struct cost cost = {.algorithm = wants_tree && collective->laps == 2 ? ALGORITHM_TREE : ALGORITHM_RING};

    if (group->members.count == 1)
        return cost;
    cost.beta = link_beta(group->slowest);
    cost.bound = (struct linear_time){ring_alpha(cluster, group, collective), busiest_load(group, collective) / 1000};
    if (cost.algorithm == ALGORITHM_TREE)
        cost.time = (struct linear_time){tree_alpha(cluster, group), 2 * cost.beta};
    else
        cost.time = (struct linear_time){cost.bound.alpha,
                                         collective_bus_factor(collective, (double)group->members.count) * cost.beta};
    return cost;
}
