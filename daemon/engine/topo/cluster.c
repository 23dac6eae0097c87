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

/* The NVLinks of a GPU within its machine. For the GPUs of one model there, the extremes of theirs. */
struct wiring {
    size_t peers;
    double total, slowest, fastest;
    bool incomplete; /* The file does not give the type of every link. */
};

static const struct wiring no_wiring = {.slowest = INFINITY};

static struct wiring wiring_of(const struct cluster *cluster, const struct device *device)
{
    struct wiring wiring = no_wiring;
    size_t known = 0;

    for (size_t i = 0; i < device->link_count; i++) {
        const struct link *link = &device->links[i];

        if (cluster->ranks[link->target].machine != device->machine)
            continue;
        known += link->type != LINK_UNKNOWN;
        if (link->type == LINK_NVL) {
            wiring.peers++;
            wiring.total += link->bandwidth;
            wiring.slowest = fmin(wiring.slowest, link->bandwidth);
            wiring.fastest = fmax(wiring.fastest, link->bandwidth);
        }
    }
    wiring.incomplete = !known || known < cluster->machines[device->machine].rank_count - 1;
    return wiring;
}

/* What the GPUs of one model in one machine have. */
struct model_wiring {
    struct wiring all;
    size_t count, linked;
};

static void add_wiring(struct model_wiring *model, struct wiring one)
{
    struct wiring all = model->all;

    model->all = (struct wiring){MAX(all.peers, one.peers), fmax(all.total, one.total), fmin(all.slowest, one.slowest),
                                 fmax(all.fastest, one.fastest), all.incomplete || one.incomplete};
    model->count++;
    model->linked += one.peers > 0;
}

/* Bridged cards, and the part of a cube mesh that a job sees, may have unequal links and GPUs with none. */
static enum nvlink_state judge(const struct device *device, struct wiring own, const struct model_wiring *model)
{
    struct gpu_model built = gpu_model(device->model);
    struct wiring all = model->all;
    bool linked_alike = built.all_to_all || (all.peers > 1 && all.total > UNSWITCHED_TOTAL_MAX);
    bool needs_links = built.linked_from && model->count >= built.linked_from;

    if (needs_links && !all.peers && (!all.incomplete || device->fabric_bandwidth == 0))
        return NVLINK_OFF;
    if (all.incomplete || !all.peers)
        return NVLINK_SOUND;
    if (linked_alike && !own.peers)
        return NVLINK_OFF;
    if (built.all_to_all && all.peers + 1 < MIN(model->linked, BOARD_GPUS_MAX))
        return NVLINK_SPLIT;
    /* The list of a GPU's active links, where there is one, tells the rest better. */
    if (device->fabric_bandwidth >= 0)
        return NVLINK_SOUND;
    if (linked_alike)
        return own.total < FABRIC_TOLERANCE * all.total ? NVLINK_SLOW : NVLINK_SOUND;
    /* A board of four V100 has double links throughout, which no three GPUs of a cube mesh have. */
    bool is_board_of_four = all.peers > 1 && all.slowest == all.fastest && all.slowest >= DOUBLE_LINK_BANDWIDTH &&
                            str_contains(device->model, STR("SXM"));
    return !own.peers && (all.peers > BRIDGED_PEERS_MAX || is_board_of_four) ? NVLINK_OFF : NVLINK_SOUND;
}

static void find_lost_links(struct cluster *cluster)
{
    struct model {
        double best_fabric;
        struct model_wiring in_machine;
    };
    struct arena arena = {0};
    struct device *ranks = cluster->ranks;
    struct wiring *own = ARENA_ARRAY(&arena, struct wiring, cluster->rank_count);
    struct model **model_of = ARENA_ARRAY(&arena, struct model *, cluster->rank_count);
    struct map models;

    map_init(&models, &arena, 0);
    for (size_t rank = 0; rank < cluster->rank_count; rank++) {
        struct map_entry *entry = map_put(&models, ranks[rank].model, NULL);

        if (!entry->pointer)
            entry->pointer = ARENA_NEW(&arena, struct model);
        model_of[rank] = entry->pointer;
        model_of[rank]->best_fabric = fmax(model_of[rank]->best_fabric, ranks[rank].fabric_bandwidth);
        own[rank] = wiring_of(cluster, &ranks[rank]);
    }
    for (size_t i = 0; i < cluster->machine_count; i++) {
        size_t first = cluster->machines[i].first_rank, end = first + cluster->machines[i].rank_count;

        for (size_t rank = first; rank < end; rank++)
            model_of[rank]->in_machine = (struct model_wiring){.all = no_wiring};
        for (size_t rank = first; rank < end; rank++)
            add_wiring(&model_of[rank]->in_machine, own[rank]);
        for (size_t rank = first; rank < end; rank++) {
            ranks[rank].nvlink = judge(&ranks[rank], own[rank], &model_of[rank]->in_machine);
            ranks[rank].best_fabric_bandwidth = model_of[rank]->best_fabric;
        }
    }
    arena_free(&arena);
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
    find_lost_links(cluster);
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
    return cluster;
}
