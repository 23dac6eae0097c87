#include "runner/placement.h"

#include <stdlib.h>

#include "engine/topo/placement.h"
#include "runner/result.h"

static uint64_t *copy_ranks(struct arena *arena, struct rank_set set, size_t *count)
{
    uint64_t *ranks = ARENA_ARRAY(arena, uint64_t, set.count);

    for (*count = 0; *count < set.count; ++*count)
        ranks[*count] = set.ranks[*count];
    return ranks;
}

static Drift__RankPlace *place_of(struct arena *arena, const struct cluster *cluster, size_t rank)
{
    Drift__RankPlace *place = message_new(&drift__rank_place__descriptor, arena);
    const struct device *device = &cluster->ranks[rank];

    place->rank = rank;
    place->host = result_string(arena, cluster_host(cluster, rank).data);
    place->local_id = (uint64_t)device->local_id;
    place->model = result_string(arena, device->model.data);
    place->pci_bus_id = result_string(arena, device->pci_bus_id.data);
    place->findings = ARENA_ARRAY(arena, char *, CLUSTER_FAULT_COUNT);
    for (enum cluster_fault fault = 0; fault < CLUSTER_FAULT_COUNT; fault++) {
        if (device->faults[fault])
            place->findings[place->n_findings++] = (char *)cluster_fault_name(fault);
    }
    return place;
}

static Drift__BlamedCollective *collective_of(struct arena *arena, const struct cluster *cluster,
                                              const struct rank_placement *placement)
{
    Drift__BlamedCollective *collective = message_new(&drift__blamed_collective__descriptor, arena);
    const struct device_group *group = &placement->group;

    collective->name = result_string(arena, placement->collective);
    collective->ranks = copy_ranks(arena, group->members, &collective->n_ranks);
    collective->hosts = ARENA_ARRAY(arena, char *, group->part_count);
    for (size_t i = 0; i < group->part_count; i++)
        collective->hosts[collective->n_hosts++] =
            result_string(arena, cluster->machines[group->parts[i].machine].hostname.data);
    collective->link_types = ARENA_ARRAY(arena, char *, LINK_TYPE_COUNT);
    for (enum link_type type = 0; type < LINK_TYPE_COUNT; type++) {
        if (group->link_types & BIT(type))
            collective->link_types[collective->n_link_types++] = (char *)link_type_name(type).data;
    }
    collective->from_rank = group->slowest_source;
    collective->to_rank = group->slowest.target;
    collective->type = (char *)link_type_name(group->slowest.type).data;
    collective->bandwidth = group->slowest.bandwidth;
    return collective;
}

void placement_add(const struct job_call *call, bool has_failed)
{
    const struct cluster *cluster = call->cluster;

    if (!cluster || call->result->placement)
        return;
    const char *path = placement_cluster_path(call);
    struct arena *arena = call->arena;
    struct rank_placement found = placement_explain(arena, cluster, call->env, call->result->diagnosis && !has_failed);
    Drift__Placement *placement = call->result->placement = message_new(&drift__placement__descriptor, arena);
    char *absolute = realpath(path, NULL);

    placement->cluster_path = bytes_from(arena_str(arena, str_from(absolute ? absolute : path)).data);
    free(absolute);
    placement->pattern = (char *)rank_pattern_name(found.pattern);
    placement->conclusion = result_string(arena, found.conclusion);
    placement->first_ranks = copy_ranks(arena, found.first, &placement->n_first_ranks);
    placement->places = ARENA_ARRAY(arena, Drift__RankPlace *, found.named.count);
    for (size_t i = 0; i < found.named.count; i++)
        placement->places[placement->n_places++] = place_of(arena, cluster, found.named.ranks[i]);
    if (found.collective)
        placement->collective = collective_of(arena, cluster, &found);
}

const char *placement_cluster_path(const struct job_call *call)
{
    return job_path(call, call->request->cluster_case ? call->request->cluster_path : call->assignment->usual_cluster);
}

bool placement_run(const struct job_handler *handler, const struct job_call *call, struct error *err)
{
    const struct flag *cluster = job_kind_option(handler->kind, STR("--cluster"));
    bool is_asked_for = call->request->cluster_case;
    const char *path = placement_cluster_path(call);

    if (!path || !cluster || !cluster->of_request)
        return handler->run(call, err);
    struct job_call placed = *call;
    placed.cluster = cluster_load(call->arena, call->cluster_copy ? call->cluster_copy : path, err);
    if (!placed.cluster && is_asked_for)
        return false;
    /* The user did not ask for that file, and may be unable to mend it. */
    if (!placed.cluster)
        env_warn(call->env, "the cluster named in driftd.conf is left out: %s", err->text);
    bool ok = handler->run(&placed, err);
    if (ok || call->env->summary.finding_count)
        placement_add(&placed, !ok);
    return ok;
}
