/* group.h - what joins a set of ranks: the facts from which a collective's cost follows.
 *
 * Surveying is linear in the members and their listed links. Unlisted pairs are counted, never walked.
 */
#pragma once

#include "engine/topo/cluster.h"

/* Ascending and distinct. */
struct rank_set {
    size_t *ranks, count;
};

/* The part of a group that is on one machine. Bandwidths are GB/s. */
struct group_part {
    size_t machine, first_member, rank_count;
    double inner_bandwidth; /* What its worst-placed device can send to the others there. */
    double outer_bandwidth; /* Its slowest link to the group's other machines. */
    size_t ports;           /* To the network; at least 1. */
};

struct device_group {
    struct rank_set members;
    size_t part_count;
    const struct group_part *parts;
    unsigned link_types; /* BIT(type) for each that joins two members. */
    double hop;          /* The largest. */
    size_t slowest_source;
    struct cluster_link slowest; /* All zeros for a single rank. */
};

/* The members are in the cluster, and there is at least one. The group borrows them. */
struct device_group group_survey(struct arena *arena, const struct cluster *cluster, struct rank_set members);

/* Reads a list such as "0-3,8". An empty one stands for all ranks. */
bool group_parse_ranks(struct arena *arena, const struct cluster *cluster, struct str list, struct rank_set *set,
                       struct error *err);
/* Fails, saying which ranks there are, unless the cluster has this one. */
bool group_check_rank(const struct cluster *cluster, uint64_t rank, struct error *err);
