#include "engine/topo/group.h"

#include <inttypes.h>
#include <math.h>

#include "base/scan.h"

struct group_walk {
    const struct cluster *cluster;
    bool *is_member; /* By rank. */
    struct map nics; /* To the number, from 1, of the last part that used each. */
    struct device_group group;
};

/* Of equally slow links the group keeps the first, but prefers one that a ring would use. */
static void note_link(struct device_group *group, size_t source, struct cluster_link link)
{
    bool suits_ring_better = link.target == source + 1 && group->slowest.target != group->slowest_source + 1;

    if (!group->link_types || link.bandwidth < group->slowest.bandwidth ||
        (link.bandwidth == group->slowest.bandwidth && suits_ring_better)) {
        group->slowest = link;
        group->slowest_source = source;
    }
    group->link_types |= BIT(link.type);
    group->hop = MAX(group->hop, link.hop);
}

/* Finds a member in or beyond the part to which the source lists no link. Every step but the last passes a listed one.
 */
static struct cluster_link find_unlisted(const struct group_walk *walk, size_t source, const struct group_part *part,
                                         bool beyond)
{
    struct cluster_link link = cluster_unlisted_link(walk->cluster, beyond);
    struct rank_set members = walk->group.members;
    size_t start = part->first_member + (beyond ? part->rank_count : 0);

    for (size_t step = 0; step < (beyond ? members.count - part->rank_count : part->rank_count); step++) {
        struct cluster_link found = cluster_link(walk->cluster, source, members.ranks[(start + step) % members.count]);

        link.target = found.target;
        if (found.type == link.type && found.bandwidth == link.bandwidth)
            break;
    }
    return link;
}

static void survey_device(struct group_walk *walk, size_t rank, struct group_part *part)
{
    const struct device *device = &walk->cluster->ranks[rank];
    size_t inner = 0, outer = 0;
    double fastest = 0, fabric = 0;

    for (size_t i = 0; i < device->link_count; i++) {
        const struct cluster_link *link = &device->links[i];

        if (!walk->is_member[link->target])
            continue;
        note_link(&walk->group, rank, *link);
        if (walk->cluster->ranks[link->target].machine == device->machine) {
            inner++;
            fastest = MAX(fastest, link->bandwidth);
            fabric += link_is_fabric(link->type) ? link->bandwidth : 0;
        } else {
            outer++;
            part->outer_bandwidth = MIN(part->outer_bandwidth, link->bandwidth);
        }
    }
    if (inner < part->rank_count - 1) {
        note_link(&walk->group, rank, find_unlisted(walk, rank, part, false));
        fastest = MAX(fastest, UNLISTED_BANDWIDTH);
    }
    if (outer < walk->group.members.count - part->rank_count) {
        note_link(&walk->group, rank, find_unlisted(walk, rank, part, true));
        part->outer_bandwidth = MIN(part->outer_bandwidth, walk->cluster->net_bandwidth);
    }
    part->inner_bandwidth = fmin(part->inner_bandwidth, fmax(fastest, fmin(device->fabric_bandwidth, fabric)));
    part->ports += device->type == DEVICE_NPU; /* Each has a port of its own. */
    if (device->nic.len) {
        struct map_entry *nic = map_put(&walk->nics, device->nic, NULL);

        part->ports += nic->number != walk->group.part_count;
        nic->number = walk->group.part_count;
    }
}

struct device_group group_survey(struct arena *arena, const struct cluster *cluster, struct rank_set members)
{
    struct group_part *parts = ARENA_ARRAY(arena, struct group_part, MIN(members.count, cluster->machine_count));
    struct arena scratch = {0};
    struct group_walk walk = {cluster, ARENA_ARRAY(&scratch, bool, cluster->rank_count),
                              .group = {members, .parts = parts}};

    map_init(&walk.nics, &scratch, 0);
    for (size_t i = 0; i < members.count; i++)
        walk.is_member[members.ranks[i]] = true;
    for (size_t first = 0, end = 0; first < members.count; first = end) {
        struct group_part *part = &parts[walk.group.part_count++];
        size_t machine = cluster->ranks[members.ranks[first]].machine;

        while (end < members.count && cluster->ranks[members.ranks[end]].machine == machine)
            end++;
        *part =
            (struct group_part){machine, first, end - first, .inner_bandwidth = INFINITY, .outer_bandwidth = INFINITY};
        for (size_t i = first; i < end; i++)
            survey_device(&walk, members.ranks[i], part);
        part->ports = MAX(part->ports, 1);
    }
    arena_free(&scratch);
    return walk.group;
}

bool group_check_rank(const struct cluster *cluster, uint64_t rank, struct error *err)
{
    if (!cluster->rank_count)
        return error_set(err, "the cluster has no accelerators, and so no ranks");
    return rank < cluster->rank_count || error_set(err, "there is no rank %" PRIu64 ": the cluster has ranks 0 to %zu",
                                                   rank, cluster->rank_count - 1);
}

static bool mark_range(const struct cluster *cluster, struct str range, bool *chosen, struct error *err)
{
    struct str rest = range, start = scan_until(&rest, '-');
    uint64_t first, last;

    if (!str_to_u64(scan_trim(start), &first) || !str_to_u64(scan_trim(start.len < range.len ? rest : start), &last) ||
        last < first)
        return error_set(err, "'%.*s' is neither a rank nor a range such as 0-7", STR_ARG(range));
    if (!group_check_rank(cluster, last, err))
        return false;
    for (uint64_t rank = first; rank <= last; rank++) {
        if (chosen[rank])
            return error_set(err, "rank %" PRIu64 " is named twice", rank);
        chosen[rank] = true;
    }
    return true;
}

bool group_parse_ranks(struct arena *arena, const struct cluster *cluster, struct str list, struct rank_set *set,
                       struct error *err)
{
    bool *chosen = ARENA_ARRAY(arena, bool, cluster->rank_count);

    if (!group_check_rank(cluster, 0, err))
        return false;
    for (struct str rest = list; rest.len;) {
        if (!mark_range(cluster, scan_until(&rest, ','), chosen, err))
            return false;
    }
    *set = (struct rank_set){ARENA_ARRAY(arena, size_t, cluster->rank_count), 0};
    for (size_t rank = 0; rank < cluster->rank_count; rank++) {
        if (!list.len || chosen[rank])
            set->ranks[set->count++] = rank;
    }
    return true;
}
