#include "engine/topo/group.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/scan.h"

enum { RANGES_SHOWN_MAX = 16 };

struct survey {
    const struct cluster *cluster;
    const size_t *ranks;
    bool *is_member; /* By rank. */
    struct group group;
};

/* The members from `first` up to `end` are on one machine. */
struct span {
    size_t first, end;
};

/* Of equally slow links the group keeps the first, but prefers one that a ring would use. */
static bool would_be_slowest(const struct survey *survey, size_t source, struct link link)
{
    const struct group *group = &survey->group;

    if (!group->link_types || link.bandwidth != group->slowest.bandwidth)
        return !group->link_types || link.bandwidth < group->slowest.bandwidth;
    return link.target == source + 1 && group->slowest.target != group->slowest_source + 1;
}

static void note_link(struct survey *survey, size_t source, struct link link)
{
    if (would_be_slowest(survey, source, link)) {
        survey->group.slowest = link;
        survey->group.slowest_source = source;
    }
    survey->group.link_types |= BIT(link.type);
    survey->group.hop = MAX(survey->group.hop, link.hop);
}

/* A member in or beyond the span to which the source lists no link. Every step but the last passes a listed one. */
static struct link find_unlisted(const struct survey *survey, size_t source, struct span span, bool beyond)
{
    struct link link = cluster_unlisted_link(survey->cluster, beyond);
    size_t count = survey->group.rank_count, inside = span.end - span.first;

    for (size_t step = 0; step < (beyond ? count - inside : inside); step++) {
        size_t target = survey->ranks[((beyond ? span.end : span.first) + step) % count];
        struct link found = cluster_link(survey->cluster, source, target);

        link.target = found.target;
        if (found.type == link.type && found.bandwidth == link.bandwidth)
            break;
    }
    return link;
}

static void survey_device(struct survey *survey, size_t rank, struct span span, struct group_part *part)
{
    const struct device *device = &survey->cluster->ranks[rank];
    size_t inner = 0, outer = 0;
    double fastest = 0, fabric = 0;

    for (size_t i = 0; i < device->link_count; i++) {
        const struct link *link = &device->links[i];

        if (!survey->is_member[link->target])
            continue;
        note_link(survey, rank, *link);
        if (survey->cluster->ranks[link->target].machine == device->machine) {
            inner++;
            fastest = MAX(fastest, link->bandwidth);
            fabric += link_is_fabric(link->type) ? link->bandwidth : 0;
        } else {
            outer++;
            part->outer_bandwidth = MIN(part->outer_bandwidth, link->bandwidth);
        }
    }
    if (inner < part->rank_count - 1) {
        note_link(survey, rank, find_unlisted(survey, rank, span, false));
        fastest = MAX(fastest, UNLISTED_BANDWIDTH);
    }
    if (outer < survey->group.rank_count - part->rank_count) {
        note_link(survey, rank, find_unlisted(survey, rank, span, true));
        part->outer_bandwidth = MIN(part->outer_bandwidth, survey->cluster->net_bandwidth);
    }
    part->inner_bandwidth = fmin(part->inner_bandwidth, fmax(fastest, fmin(device->fabric_bandwidth, fabric)));
}

static struct group_part survey_part(struct survey *survey, struct span span, struct arena *scratch)
{
    struct group_part part = {.machine = survey->cluster->ranks[survey->ranks[span.first]].machine,
                              .rank_count = span.end - span.first,
                              .inner_bandwidth = INFINITY,
                              .outer_bandwidth = INFINITY};
    struct map nics;

    arena_reset(scratch);
    map_init(&nics, scratch, 0);
    for (size_t i = span.first; i < span.end; i++) {
        const struct device *device = &survey->cluster->ranks[survey->ranks[i]];

        survey_device(survey, survey->ranks[i], span, &part);
        if (device->nic.len)
            map_put(&nics, device->nic, NULL);
        part.ports += device->type == DEVICE_NPU; /* Each has a port of its own. */
    }
    part.ports = MAX(part.ports + nics.count, 1);
    return part;
}

struct group group_survey(struct arena *arena, const struct cluster *cluster, const size_t *ranks, size_t count)
{
    struct group_part *parts = ARENA_ARRAY(arena, struct group_part, MIN(count, cluster->machine_count));
    struct survey survey = {
        cluster, ranks, xcalloc(cluster->rank_count, sizeof(bool)), {.rank_count = count, .parts = parts}};
    struct arena scratch = {0};

    for (size_t i = 0; i < count; i++)
        survey.is_member[ranks[i]] = true;
    for (struct span span = {0}; span.first < count; span.first = span.end) {
        while (span.end < count && cluster->ranks[ranks[span.end]].machine == cluster->ranks[ranks[span.first]].machine)
            span.end++;
        parts[survey.group.part_count++] = survey_part(&survey, span, &scratch);
    }
    arena_free(&scratch);
    free(survey.is_member);
    return survey.group;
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

bool group_parse_ranks(struct arena *arena, const struct cluster *cluster, const char *list, size_t **ranks,
                       size_t *count, struct error *err)
{
    bool *chosen = ARENA_ARRAY(arena, bool, cluster->rank_count);
    struct str rest = str_from(list ? list : "");

    if (!group_check_rank(cluster, 0, err))
        return false;
    for (bool more = list != NULL; more; more = rest.len > 0) {
        if (!mark_range(cluster, scan_until(&rest, ','), chosen, err))
            return false;
    }
    *ranks = ARENA_ARRAY(arena, size_t, cluster->rank_count);
    *count = 0;
    for (size_t rank = 0; rank < cluster->rank_count; rank++) {
        if (!list || chosen[rank])
            (*ranks)[(*count)++] = rank;
    }
    return true;
}

void group_add_ranges(struct buffer *out, const size_t *numbers, size_t count)
{
    for (size_t first = 0, last, shown = 0; first < count; first = last + 1, shown++) {
        if (shown == RANGES_SHOWN_MAX) {
            buffer_printf(out, " and %zu more", count - first);
            return;
        }
        for (last = first; last + 1 < count && numbers[last + 1] == numbers[last] + 1;)
            last++;
        buffer_printf(out, "%s%zu", first ? "," : "", numbers[first]);
        if (last > first)
            buffer_printf(out, "-%zu", numbers[last]);
    }
}
