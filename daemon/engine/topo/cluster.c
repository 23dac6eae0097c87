#include "engine/topo/cluster.h"

#include <math.h>

#include "engine/topo/gpu_model.h"

enum {
    /* A bridge between cards joins at most four of them. */
    BRIDGED_PEERS_MAX = 3,
    /* GB/s. Links to several peers add up to more than a bridged or meshed GPU has only if they share a switch. */
    UNSWITCHED_TOTAL_MAX = 500,
    DOUBLE_LINK_BANDWIDTH = 50,
    BOARD_GPUS_MAX = 8,
};

/* Sums of the same speeds may differ by rounding. */
static const double fabric_tolerance = 0.99;

/* The NVLinks of the GPUs of one model within one machine. */
struct wiring {
    size_t machine, gpus, linked_gpus;
    size_t most_peers;
    double best_total, slowest, fastest;
    bool incomplete; /* The file does not give the type of every link. */
};

/* Adds a GPU to the wiring, which starts anew with each machine. Returns the sum of its own NVLinks. */
static double add_wiring(struct wiring *wiring, const struct cluster *cluster, const struct device *device)
{
    size_t known = 0, peers = 0;
    double total = 0;

    if (!wiring->gpus || wiring->machine != device->machine)
        *wiring = (struct wiring){.machine = device->machine, .slowest = INFINITY};
    for (size_t i = 0; i < device->link_count; i++) {
        const struct cluster_link *link = &device->links[i];

        if (cluster->ranks[link->target].machine != device->machine)
            continue;
        known += link->type != LINK_UNKNOWN;
        if (link->type == LINK_NVL) {
            peers++;
            total += link->bandwidth;
            wiring->slowest = fmin(wiring->slowest, link->bandwidth);
            wiring->fastest = fmax(wiring->fastest, link->bandwidth);
        }
    }
    wiring->gpus++;
    wiring->linked_gpus += peers > 0;
    wiring->most_peers = MAX(wiring->most_peers, peers);
    wiring->best_total = fmax(wiring->best_total, total);
    wiring->incomplete |= !known || known < cluster->machines[device->machine].rank_count - 1;
    return total;
}

/* What the links alone show, or NULL. Bridged cards, and the part of a cube mesh that a job sees, may have unequal
 * links and GPUs with none. */
static const char *nvlink_fault(const struct device *device, double own_total, const struct wiring *all)
{
    static const char slow[] = "links are down: its NVLinks carry less than those of the other GPUs of its host",
                      split[] = "links are down: it has NVLinks to only some of the other GPUs of its host",
                      off[] = "links are down: it has no NVLink to the other GPUs of its host";
    struct gpu_model built = gpu_model(device->model);
    bool linked_alike = built.all_to_all || (all->most_peers > 1 && all->best_total > UNSWITCHED_TOTAL_MAX);
    bool needs_links = built.linked_from && all->gpus >= built.linked_from;

    if (needs_links && !all->most_peers && (!all->incomplete || device->fabric_bandwidth == 0))
        return off;
    if (all->incomplete || !all->most_peers)
        return NULL;
    if (linked_alike && own_total == 0)
        return off;
    if (built.all_to_all && all->most_peers + 1 < MIN(all->linked_gpus, BOARD_GPUS_MAX))
        return split;
    /* The list of a GPU's active links, where there is one, tells the rest better. */
    if (device->fabric_bandwidth >= 0)
        return NULL;
    if (linked_alike)
        return own_total < fabric_tolerance * all->best_total ? slow : NULL;
    /* A board of four V100 has double links throughout, which no three GPUs of a cube mesh have. */
    bool is_board_of_four = all->most_peers > 1 && all->slowest == all->fastest &&
                            all->slowest >= DOUBLE_LINK_BANDWIDTH && str_contains(device->model, STR("SXM"));
    return own_total == 0 && (all->most_peers > BRIDGED_PEERS_MAX || is_board_of_four) ? off : NULL;
}

struct model_links {
    double best_fabric;   /* In the whole cluster. */
    struct wiring wiring; /* In the machine in hand. */
};

static void note_faults(struct arena *arena, const struct cluster *cluster, struct device *device, double nvlink_total,
                        const struct model_links *model)
{
    const struct machine *machine = &cluster->machines[device->machine];
    size_t most_ranks = cluster->meshes[machine->mesh].most_ranks;

    if (machine->rank_count < most_ranks)
        device->faults[FAULT_DEVICE_COUNT] =
            arena_printf(arena, "the host has only %zu of the %zu accelerators that its like have", machine->rank_count,
                         most_ranks)
                .data;
    if (device->fabric_bandwidth >= 0 && device->fabric_bandwidth < fabric_tolerance * model->best_fabric)
        device->faults[FAULT_FABRIC] =
            arena_printf(arena, "links are down: its fabric carries %g GB/s, and the best of its model %g",
                         device->fabric_bandwidth, model->best_fabric)
                .data;
    else
        device->faults[FAULT_FABRIC] = nvlink_fault(device, nvlink_total, &model->wiring);
    if (device->pcie_width > 0 && device->pcie_width < device->pcie_width_max)
        device->faults[FAULT_PCIE_WIDTH] =
            arena_printf(arena, "PCIe runs at x%g of x%g", device->pcie_width, device->pcie_width_max).data;
}

static void find_faults(struct arena *arena, struct cluster *cluster)
{
    struct device *ranks = cluster->ranks;
    double *nvlink_totals = ARENA_ARRAY(arena, double, cluster->rank_count);
    struct model_links **model_of = ARENA_ARRAY(arena, struct model_links *, cluster->rank_count);
    struct map models;

    map_init(&models, arena, 0);
    for (size_t rank = 0; rank < cluster->rank_count; rank++) {
        struct map_entry *entry = map_put(&models, ranks[rank].model, NULL);

        if (!entry->pointer)
            entry->pointer = ARENA_NEW(arena, struct model_links);
        model_of[rank] = entry->pointer;
        model_of[rank]->best_fabric = fmax(model_of[rank]->best_fabric, ranks[rank].fabric_bandwidth);
    }
    for (size_t i = 0; i < cluster->machine_count; i++) {
        size_t first = cluster->machines[i].first_rank, end = first + cluster->machines[i].rank_count;

        for (size_t rank = first; rank < end; rank++)
            nvlink_totals[rank] = add_wiring(&model_of[rank]->wiring, cluster, &ranks[rank]);
        for (size_t rank = first; rank < end; rank++)
            note_faults(arena, cluster, &ranks[rank], nvlink_totals[rank], model_of[rank]);
    }
}

size_t machine_sets_add(struct machine_set *sets, struct map *names, struct str name, const struct cluster *cluster,
                        size_t machine)
{
    bool added;
    struct map_entry *entry = map_put_copy(names, name, &added);
    struct machine_set *set = &sets[entry->number = added ? names->count - 1 : entry->number];

    set->name = entry->key;
    set->machines = arena_make_room(names->arena, set->machines, set->machine_count, &set->capacity, sizeof machine);
    set->machines[set->machine_count++] = machine;
    set->most_ranks = MAX(set->most_ranks, cluster->machines[machine].rank_count);
    return entry->number;
}

const struct cluster *cluster_load(struct arena *arena, const char *path, struct error *err)
{
    struct cluster *cluster = cluster_read(arena, path, err);
    struct map names;

    if (!cluster)
        return NULL;
    map_init(&names, arena, 0);
    cluster->meshes = ARENA_ARRAY(arena, struct machine_set, cluster->machine_count);
    for (size_t i = 0; i < cluster->machine_count; i++) {
        if (!cluster->machines[i].rank_count)
            continue;
        const struct device *first = &cluster->ranks[cluster->machines[i].first_rank];
        struct str name = arena_printf(arena, "%s-%s", device_type_name(first->type).data, first->model.data);

        cluster->machines[i].mesh = machine_sets_add(cluster->meshes, &names, name, cluster, i);
    }
    cluster->mesh_count = names.count;
    find_faults(arena, cluster);
    return cluster;
}
