#include "engine/topo/cluster.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text_file.h"
#include "engine/topo/json_read.h"
#include "engine/topo/nvlink.h"

#define NO_RANK UINT32_MAX

struct device_id {
    int64_t global_id;
    uint32_t machine, rank;
};

struct listed_link {
    uint32_t source;
    size_t order;
    struct link link;
};

struct loader {
    struct arena *arena;
    struct machine *machines;
    VECTOR(struct device) ranks;
    VECTOR(struct device_id) ids; /* Of every device. Sorted once all are read. */
    VECTOR(struct listed_link) links;
};

static int compare_devices(const void *a, const void *b)
{
    return COMPARE(((const struct device *)a)->global_id, ((const struct device *)b)->global_id);
}

static int compare_ids(const void *a, const void *b)
{
    return COMPARE(((const struct device_id *)a)->global_id, ((const struct device_id *)b)->global_id);
}

static int compare_links(const void *a, const void *b)
{
    return COMPARE(((const struct link *)a)->target, ((const struct link *)b)->target);
}

static int compare_listed(const void *first, const void *second)
{
    const struct listed_link *a = first, *b = second;

    if (a->source != b->source)
        return COMPARE(a->source, b->source);
    return a->link.target != b->link.target ? compare_links(&a->link, &b->link) : COMPARE(a->order, b->order);
}

static bool get_name(struct arena *arena, const struct pyval *object, const char *key, struct str *name,
                     struct error *err)
{
    if (!json_get_text(object, key, name, err))
        return false;
    if (name->len > CLUSTER_NAME_MAX)
        return error_set(err, "\"%s\" is longer than the limit of %d bytes", key, CLUSTER_NAME_MAX);
    *name = arena_str(arena, *name);
    return true;
}

static bool get_amount(const struct pyval *object, const char *key, double *amount, struct error *err)
{
    return json_get_number(object, key, amount, err) &&
           (*amount >= 0 || error_set(err, "\"%s\" must not be negative", key));
}

static bool read_device(struct loader *loader, const struct pyval *json, uint32_t machine, struct error *err)
{
    struct device device = {.machine = machine, .fabric_bandwidth = -1};
    struct str type = STR("UNKNOWN");

    if (!json_require(json, "global_id", err) || !json_get_count(json, "global_id", &device.global_id, err) ||
        !json_get_text(json, "type", &type, err))
        return false;
    if (!device_type_parse(type, &device.type))
        return error_set(err, "\"%.*s\" is not a type of device", STR_ARG(type));
    if (loader->ranks.count + loader->ids.count >= CLUSTER_DEVICES_MAX)
        return error_set(err, "the cluster has more than the limit of %d devices", CLUSTER_DEVICES_MAX);
    /* Nothing else of it is used, and Paddle gives a NIC the local_id "NIC". */
    if (!device_is_accelerator(device.type)) {
        VECTOR_PUSH(loader->ids, (struct device_id){device.global_id, machine, NO_RANK});
        return true;
    }
    if (!json_get_count(json, "local_id", &device.local_id, err) ||
        !get_name(loader->arena, json, "model", &device.model, err) ||
        !get_name(loader->arena, json, "pci_bus_id", &device.pci_bus_id, err) ||
        !get_name(loader->arena, json, "nic", &device.nic, err) ||
        !json_get_number(json, "fabric_bandwidth", &device.fabric_bandwidth, err) ||
        !get_amount(json, "pcie_width", &device.pcie_width, err) ||
        !get_amount(json, "pcie_width_max", &device.pcie_width_max, err))
        return false;
    VECTOR_PUSH(loader->ranks, device);
    return true;
}

static bool read_machine(struct loader *loader, const struct pyval *json, uint32_t index, struct error *err)
{
    struct machine *machine = &loader->machines[index];
    struct pyval devices;

    if (!get_name(loader->arena, json, "hostname", &machine->hostname, err) ||
        !json_get_objects(json, "devices", &devices, err))
        return false;
    if (!machine->hostname.len)
        machine->hostname = arena_printf(loader->arena, "machine-%u", index);
    machine->first_rank = loader->ranks.count;
    for (size_t i = 0; i < devices.count; i++) {
        if (!read_device(loader, &devices.items[i], index, err))
            return error_prefix(err, "devices[%zu]", i);
    }
    machine->rank_count = loader->ranks.count - machine->first_rank;
    if (machine->rank_count)
        qsort(loader->ranks.items + machine->first_rank, machine->rank_count, sizeof(struct device), compare_devices);
    return true;
}

static bool index_ids(struct loader *loader, struct error *err)
{
    for (uint32_t rank = 0; rank < loader->ranks.count; rank++) {
        const struct device *device = &loader->ranks.items[rank];

        VECTOR_PUSH(loader->ids, (struct device_id){device->global_id, device->machine, rank});
    }
    VECTOR_SORT(loader->ids, compare_ids);
    for (size_t i = 1; i < loader->ids.count; i++) {
        const struct device_id *a = &loader->ids.items[i - 1], *b = a + 1;

        if (a->global_id == b->global_id)
            return error_set(err, "global_id %" PRId64 " is given to a device of %s and to another of %s", a->global_id,
                             loader->machines[a->machine].hostname.data, loader->machines[b->machine].hostname.data);
    }
    return true;
}

static const struct device_id *link_end(const struct loader *loader, const struct pyval *json, const char *key,
                                        struct error *err)
{
    struct device_id wanted = {0};

    if (!json_require(json, key, err) || !json_get_count(json, key, &wanted.global_id, err))
        return NULL;
    const struct device_id *found =
        loader->ids.count ? bsearch(&wanted, loader->ids.items, loader->ids.count, sizeof wanted, compare_ids) : NULL;
    if (!found)
        error_set(err, "\"%s\" is %" PRId64 ", and no device has that global_id", key, wanted.global_id);
    return found;
}

static bool read_link(struct loader *loader, const struct pyval *json, struct error *err)
{
    const struct device_id *source = link_end(loader, json, "source_global_id", err);
    const struct device_id *target = source ? link_end(loader, json, "target_global_id", err) : NULL;
    struct str type = STR("UNKNOWN");

    if (!target)
        return false;
    struct link link = {.target = target->rank, .hop = source->machine != target->machine};
    if (!json_get_text(json, "type", &type, err) || !json_get_number(json, "bandwidth", &link.bandwidth, err) ||
        !get_amount(json, "hop", &link.hop, err))
        return false;
    if (!link_type_parse(type, &link.type))
        return error_set(err, "\"%.*s\" is not a type of link", STR_ARG(type));
    if (source->rank != NO_RANK && target->rank != NO_RANK && source != target)
        VECTOR_PUSH(loader->links, (struct listed_link){source->rank, loader->links.count, link});
    return true;
}

static bool read_links(struct loader *loader, const struct pyval *machine, struct error *err)
{
    struct pyval links;

    if (!json_get_objects(machine, "links", &links, err))
        return false;
    for (size_t i = 0; i < links.count; i++) {
        if (!read_link(loader, &links.items[i], err))
            return error_prefix(err, "links[%zu]", i);
    }
    return true;
}

static void attach_links(struct loader *loader)
{
    struct listed_link *listed = loader->links.items;
    size_t count = loader->links.count;
    struct link *next = ARENA_ARRAY(loader->arena, struct link, count);

    if (count)
        qsort(listed, count, sizeof *listed, compare_listed);
    for (size_t i = 0; i < count; i++) {
        struct device *device = &loader->ranks.items[listed[i].source];
        bool replaced = i + 1 < count && listed[i + 1].source == listed[i].source &&
                        listed[i + 1].link.target == listed[i].link.target;

        if (replaced || listed[i].link.bandwidth <= 0)
            continue;
        if (!device->link_count++)
            device->links = next;
        *next++ = listed[i].link;
    }
}

static void find_best_fabric(struct loader *loader)
{
    struct map best;

    map_init(&best, loader->arena, 0);
    for (size_t rank = 0; rank < loader->ranks.count; rank++) {
        struct device *device = &loader->ranks.items[rank];
        struct map_entry *entry = map_put(&best, device->model, NULL);

        if (!entry->pointer || device->fabric_bandwidth > ((struct device *)entry->pointer)->fabric_bandwidth)
            entry->pointer = device;
    }
    for (size_t rank = 0; rank < loader->ranks.count; rank++) {
        struct device *device = &loader->ranks.items[rank];

        device->best_fabric_bandwidth = ((struct device *)map_get(&best, device->model))->fabric_bandwidth;
    }
}

static void find_meshes(struct loader *loader, struct cluster *cluster)
{
    struct full_mesh *meshes = ARENA_ARRAY(loader->arena, struct full_mesh, cluster->machine_count);
    size_t *members = ARENA_ARRAY(loader->arena, size_t, cluster->machine_count);
    struct map names;

    map_init(&names, loader->arena, 0);
    for (struct machine *machine = loader->machines; machine < loader->machines + cluster->machine_count; machine++) {
        bool added;

        machine->mesh = NO_MESH;
        if (!machine->rank_count)
            continue;
        const struct device *first = &cluster->ranks[machine->first_rank];
        struct str name = arena_printf(loader->arena, "%s-%s", device_type_name(first->type).data, first->model.data);
        struct map_entry *entry = map_put(&names, name, &added);

        if (added)
            entry->number = cluster->mesh_count++;
        machine->mesh = entry->number;
        struct full_mesh *mesh = &meshes[machine->mesh];
        mesh->name = entry->key;
        mesh->machine_count++;
        mesh->most_ranks = MAX(mesh->most_ranks, machine->rank_count);
    }
    /* Each mesh's part of the array is filled from its end. */
    size_t *ends = ARENA_ARRAY(loader->arena, size_t, cluster->mesh_count);
    for (size_t i = 0, total = 0; i < cluster->mesh_count; i++) {
        meshes[i].machines = members + total;
        ends[i] = total += meshes[i].machine_count;
    }
    for (size_t i = cluster->machine_count; i-- > 0;) {
        if (loader->machines[i].mesh != NO_MESH)
            members[--ends[loader->machines[i].mesh]] = i;
    }
    cluster->meshes = meshes;
}

/* A link type's name stands for its usual latency, which only `over_host_bridge` departs from. */
static bool read_latency(const struct pyval *alpha, const char *part, const char *algorithm, double over_host_bridge,
                         double *latency, struct error *err)
{
    const struct pyval *entry = pyval_get(alpha, str_from(part));
    struct str name = {0};
    enum link_type type;

    if (entry && entry->kind != PY_DICT && entry->kind != PY_NONE)
        return error_set(err, "\"%s\" must be an object with \"ring\" and \"tree\"", part);
    if (json_get_text(entry, algorithm, &name, err) && link_type_parse(name, &type)) {
        *latency = type == LINK_PHB ? over_host_bridge : *latency;
        return true;
    }
    return get_amount(entry, algorithm, latency, err) ||
           error_set(err, "%s.%s must be a latency in microseconds or a type of link", part, algorithm);
}

static bool read_latencies(struct cluster *cluster, const struct pyval *alpha, struct error *err)
{
    struct latencies *ring = &cluster->ring, *tree = &cluster->tree;

    *ring = (struct latencies){8.4, 3.4, 9.6};
    *tree = (struct latencies){0, 28, 28};
    cluster->switch_latency = 10;
    if (alpha && alpha->kind != PY_DICT && alpha->kind != PY_NONE)
        return error_set(err, "it must be an object");
    return read_latency(alpha, "base", "ring", ring->base, &ring->base, err) &&
           read_latency(alpha, "intra", "ring", 5.7, &ring->intra, err) &&
           read_latency(alpha, "inter", "ring", ring->inter, &ring->inter, err) &&
           read_latency(alpha, "base", "tree", tree->base, &tree->base, err) &&
           read_latency(alpha, "intra", "tree", tree->intra, &tree->intra, err) &&
           read_latency(alpha, "inter", "tree", tree->inter, &tree->inter, err) &&
           get_amount(alpha, "switch", &cluster->switch_latency, err);
}

bool cluster_json_machines(const struct pyval *document, struct pyval *machines, struct error *err)
{
    if (pyval_get(document, STR("machines")))
        return json_require(document, "machines", err) && json_get_objects(document, "machines", machines, err);
    *machines = (struct pyval){.kind = PY_LIST, .count = 1, .items = document};
    return pyval_get(document, STR("devices")) ||
           error_set(err, "it is neither a cluster file, with \"machines\", nor a node file, with \"devices\"");
}

static bool fail_in_machine(const struct pyval *document, size_t index, struct error *err)
{
    return pyval_get(document, STR("machines")) && error_prefix(err, "machines[%zu]", index);
}

static bool read_cluster(struct loader *loader, struct cluster *cluster, const struct pyval *document,
                         struct error *err)
{
    struct pyval machines;

    if (!cluster_json_machines(document, &machines, err) ||
        !get_amount(document, "net_bandwidth", &cluster->net_bandwidth, err))
        return false;
    if (machines.count > CLUSTER_DEVICES_MAX)
        return error_set(err, "the cluster has more than the limit of %d machines", CLUSTER_DEVICES_MAX);
    if (!read_latencies(cluster, pyval_get(document, STR("alpha_latency")), err))
        return error_prefix(err, "alpha_latency");
    if (cluster->net_bandwidth == 0)
        cluster->net_bandwidth = UNLISTED_BANDWIDTH;
    cluster->machines = loader->machines = ARENA_ARRAY(loader->arena, struct machine, machines.count);
    cluster->machine_count = machines.count;
    for (uint32_t i = 0; i < machines.count; i++) {
        if (!read_machine(loader, &machines.items[i], i, err))
            return fail_in_machine(document, i, err);
    }
    if (!index_ids(loader, err))
        return false;
    for (size_t i = 0; i < machines.count; i++) {
        if (!read_links(loader, &machines.items[i], err))
            return fail_in_machine(document, i, err);
    }
    attach_links(loader);
    find_best_fabric(loader);
    cluster->rank_count = loader->ranks.count;
    struct device *ranks = arena_copy(loader->arena, loader->ranks.items, loader->ranks.count * sizeof *ranks);
    cluster->ranks = ranks;
    nvlink_find_faults(cluster, ranks);
    find_meshes(loader, cluster);
    return true;
}

const struct cluster *cluster_from_json(struct arena *arena, const struct pyval *document, struct error *err)
{
    struct loader loader = {.arena = arena};
    struct cluster *cluster = ARENA_NEW(arena, struct cluster);
    bool ok = read_cluster(&loader, cluster, document, err);

    free(loader.ranks.items);
    free(loader.ids.items);
    free(loader.links.items);
    return ok ? cluster : NULL;
}

const struct cluster *cluster_load(struct arena *arena, const char *path, struct error *err)
{
    const struct cluster *cluster = NULL;
    struct syntax syntax = {0};
    struct buffer text = {0};
    struct pyval document;

    if (file_read_text(path, CLUSTER_FILE_MAX, &text, err) &&
        !(json_text_parse(&syntax, &text, &document, err) && (cluster = cluster_from_json(arena, &document, err))))
        error_prefix(err, "%s", path);
    syntax_free(&syntax);
    buffer_free(&text);
    return cluster;
}

struct link cluster_unlisted_link(const struct cluster *cluster, bool across_machines)
{
    if (across_machines)
        return (struct link){.type = LINK_NET, .bandwidth = cluster->net_bandwidth, .hop = 1};
    return (struct link){.type = LINK_UNKNOWN, .bandwidth = UNLISTED_BANDWIDTH};
}

struct link cluster_link(const struct cluster *cluster, size_t from, size_t to)
{
    const struct device *source = &cluster->ranks[from];
    struct link link = {.target = (uint32_t)to, .type = LINK_LOC};
    const struct link *listed =
        source->link_count ? bsearch(&link, source->links, source->link_count, sizeof link, compare_links) : NULL;

    if (listed || from == to)
        return listed ? *listed : link;
    link = cluster_unlisted_link(cluster, source->machine != cluster->ranks[to].machine);
    link.target = (uint32_t)to;
    return link;
}
