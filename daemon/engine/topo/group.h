/* group.h - what joins a set of ranks: the facts from which a collective's cost follows.
 *
 * Surveying is linear in the members and their listed links. Unlisted pairs are counted, never walked.
 */
#pragma once

#include "engine/topo/cluster.h"

/* The part of a group that is on one machine. Bandwidths are GB/s. */
struct group_part {
    size_t machine, rank_count;
    double inner_bandwidth; /* What its worst-placed device can send to the others there. */
    double outer_bandwidth; /* Its slowest link to the group's other machines. */
    size_t ports;           /* To the network; at least 1. */
};

struct group {
    size_t rank_count, part_count;
    const struct group_part *parts;
    unsigned link_types; /* BIT(type) for each that joins two members. */
    double hop;          /* The largest. */
    size_t slowest_source;
    struct link slowest; /* All zeros for a single rank. */
};

/* The ranks are in the cluster, ascending and distinct, and there is at least one. */
struct group group_survey(struct arena *arena, const struct cluster *cluster, const size_t *ranks, size_t count);

/* Reads a list such as "0-3,8" into that form. NULL stands for all ranks. */
bool group_parse_ranks(struct arena *arena, const struct cluster *cluster, const char *list, size_t **ranks,
                       size_t *count, struct error *err);
/* Appends ascending numbers in that form, or as many as fit on a line. */
void group_add_ranges(struct buffer *out, const size_t *numbers, size_t count);

/* Fails, saying which ranks there are, unless the cluster has this one. */
bool group_check_rank(const struct cluster *cluster, uint64_t rank, struct error *err);
