#include <inttypes.h>
#include <stdlib.h>

#include "base/text_file.h"
#include "engine/formats/cluster/document.h"

/* The rank of a device that is no accelerator. */
#define UNRANKED UINT32_MAX

struct listed_link {
    uint32_t source;
    size_t order;
    struct cluster_link link;
};

struct cluster_loader {
    struct arena *arena;
    struct cluster_document *document;
    VECTOR(struct machine) machines;
    VECTOR(struct device) devices;
    VECTOR(struct listed_link) links;
};

static int compare_devices(const void *first, const void *second)
{
    const struct device *a = first, *b = second;

    return a->machine != b->machine ? COMPARE(a->machine, b->machine) : COMPARE(a->global_id, b->global_id);
}

static int compare_listed(const void *first, const void *second)
{
    const struct listed_link *a = first, *b = second;

    if (a->source != b->source)
        return COMPARE(a->source, b->source);
    return a->link.target != b->link.target ? COMPARE(a->link.target, b->link.target) : COMPARE(a->order, b->order);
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

static bool read_device(void *context, const struct pyval *json, struct error *err)
{
    struct cluster_loader *loader = context;
    struct device device = {.machine = (uint32_t)loader->machines.count, .fabric_bandwidth = -1};
    struct str type = STR("UNKNOWN");

    if (!json_require(json, "global_id", err) || !json_get_count(json, "global_id", &device.global_id, err) ||
        !json_get_text(json, "type", &type, err))
        return false;
    if (!device_type_parse(type, &device.type))
        return error_set(err, "\"%.*s\" is not a type of device", STR_ARG(type));
    if (loader->devices.count >= CLUSTER_DEVICES_MAX)
        return error_set(err, "the cluster has more than the limit of %d devices", CLUSTER_DEVICES_MAX);
    /* Nothing else of another device is used, and Paddle gives a NIC the local_id "NIC". */
    bool ok = !device_is_accelerator(device.type) ||
              (json_get_count(json, "local_id", &device.local_id, err) &&
               get_name(loader->arena, json, "model", &device.model, err) &&
               get_name(loader->arena, json, "pci_bus_id", &device.pci_bus_id, err) &&
               get_name(loader->arena, json, "nic", &device.nic, err) &&
               json_get_number(json, "fabric_bandwidth", &device.fabric_bandwidth, err) &&
               json_get_amount(json, "pcie_width", &device.pcie_width, err) &&
               json_get_amount(json, "pcie_width_max", &device.pcie_width_max, err));
    VECTOR_PUSH(loader->devices, device);
    return ok;
}

static bool read_machine(void *context, const struct pyval *json, struct error *err)
{
    struct cluster_loader *loader = context;
    struct machine machine = {0};

    if (loader->machines.count == CLUSTER_DEVICES_MAX)
        return error_set(err, "the cluster has more than the limit of %d machines", CLUSTER_DEVICES_MAX);
    if (!get_name(loader->arena, json, "hostname", &machine.hostname, err) ||
        !json_each(json, "devices", read_device, loader, err))
        return false;
    if (!machine.hostname.len)
        machine.hostname = arena_printf(loader->arena, "machine-%zu", loader->machines.count);
    VECTOR_PUSH(loader->machines, machine);
    return true;
}

static bool number_devices(struct cluster_loader *loader, struct cluster *cluster, struct error *err)
{
    struct map *ids = &loader->document->ids;
    struct machine *machines = loader->machines.items;

    VECTOR_SORT(loader->devices, compare_devices);
    map_init(ids, &loader->document->syntax.arena, loader->devices.count);
    cluster->ranks = ARENA_ARRAY(loader->arena, struct device, loader->devices.count);
    for (uint32_t i = 0; i < loader->devices.count; i++) {
        const struct device *device = &loader->devices.items[i];
        struct map_entry *entry = map_put_copy(ids, STR_BYTES(device->global_id), NULL);
        struct device_id id = {device->machine, UNRANKED, i}, *earlier = entry->pointer;

        if (earlier)
            return error_set(err, "global_id %" PRId64 " is given to a device of %s and to another of %s",
                             device->global_id, machines[earlier->machine].hostname.data,
                             machines[id.machine].hostname.data);
        if (device_is_accelerator(device->type)) {
            id.rank = (uint32_t)cluster->rank_count++;
            cluster->ranks[id.rank] = *device;
            machines[id.machine].rank_count++;
        }
        entry->pointer = arena_copy(ids->arena, &id, sizeof id);
    }
    cluster->machine_count = loader->machines.count;
    for (size_t i = 1; i < cluster->machine_count; i++)
        machines[i].first_rank = machines[i - 1].first_rank + machines[i - 1].rank_count;
    cluster->machines = arena_copy(loader->arena, machines, cluster->machine_count * sizeof *machines);
    return true;
}

const struct device_id *document_device(const struct cluster_document *document, const struct pyval *object,
                                        const char *key, struct error *err)
{
    int64_t id = 0;

    if (!json_require(object, key, err) || !json_get_count(object, key, &id, err))
        return NULL;
    const struct device_id *found = map_get(&document->ids, STR_BYTES(id));
    if (!found)
        error_set(err, "\"%s\" is %" PRId64 ", and no device has that global_id", key, id);
    return found;
}

static bool read_link(void *context, const struct pyval *json, struct error *err)
{
    struct cluster_loader *loader = context;
    const struct device_id *source = document_device(loader->document, json, "source_global_id", err);
    const struct device_id *target = source ? document_device(loader->document, json, "target_global_id", err) : NULL;
    struct str type = STR("UNKNOWN");

    if (!target)
        return false;
    struct cluster_link link = {.target = target->rank, .hop = source->machine != target->machine};
    if (!json_get_text(json, "type", &type, err) || !json_get_number(json, "bandwidth", &link.bandwidth, err) ||
        !json_get_amount(json, "hop", &link.hop, err))
        return false;
    if (!link_type_parse(type, &link.type))
        return error_set(err, "\"%.*s\" is not a type of link", STR_ARG(type));
    if (source->rank != UNRANKED && target->rank != UNRANKED && source != target)
        VECTOR_PUSH(loader->links, (struct listed_link){source->rank, loader->links.count, link});
    return true;
}

static bool read_links(void *loader, const struct pyval *machine, struct error *err)
{
    return json_each(machine, "links", read_link, loader, err);
}

static void attach_links(struct cluster_loader *loader, struct cluster *cluster)
{
    struct listed_link *listed = loader->links.items;
    size_t count = loader->links.count;
    struct cluster_link *next = ARENA_ARRAY(loader->arena, struct cluster_link, count);

    VECTOR_SORT(loader->links, compare_listed);
    for (size_t i = 0; i < count; i++) {
        struct device *device = &cluster->ranks[listed[i].source];
        bool replaced = i + 1 < count && listed[i + 1].source == listed[i].source &&
                        listed[i + 1].link.target == listed[i].link.target;

        if (replaced || listed[i].link.bandwidth <= 0)
            continue;
        if (!device->link_count++)
            device->links = next;
        *next++ = listed[i].link;
    }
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
    return json_get_amount(entry, algorithm, latency, err) ||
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
           json_get_amount(alpha, "switch", &cluster->switch_latency, err);
}

bool document_each_machine(const struct cluster_document *document, json_visitor *visit, void *context,
                           struct error *err)
{
    const struct pyval *root = &document->root;

    if (pyval_get(root, STR("machines")))
        return json_require(root, "machines", err) && json_each(root, "machines", visit, context, err);
    if (pyval_get(root, STR("devices")))
        return visit(context, root, err);
    return error_set(err, "it is neither a cluster file, with \"machines\", nor a node file, with \"devices\"");
}

struct cluster *document_parse(struct cluster_document *document, struct arena *arena, struct buffer *text,
                               struct error *err)
{
    struct cluster_loader loader = {.arena = arena, .document = document};
    struct cluster *cluster = ARENA_NEW(arena, struct cluster);
    bool ok = json_text_parse(&document->syntax, text, &document->root, err) &&
              document_each_machine(document, read_machine, &loader, err) &&
              json_get_amount(&document->root, "net_bandwidth", &cluster->net_bandwidth, err) &&
              (read_latencies(cluster, pyval_get(&document->root, STR("alpha_latency")), err) ||
               error_prefix(err, "alpha_latency")) &&
              number_devices(&loader, cluster, err) && document_each_machine(document, read_links, &loader, err);

    if (ok)
        attach_links(&loader, cluster);
    if (cluster->net_bandwidth == 0)
        cluster->net_bandwidth = UNLISTED_BANDWIDTH;
    free(loader.machines.items);
    free(loader.devices.items);
    free(loader.links.items);
    return ok ? cluster : NULL;
}

struct cluster *cluster_read(struct arena *arena, const char *path, struct error *err)
{
    struct cluster_document document = {0};
    struct cluster *cluster = NULL;
    struct buffer text = {0};

    if (file_read_text(path, CLUSTER_FILE_MAX, &text, err) && !(cluster = document_parse(&document, arena, &text, err)))
        error_prefix(err, "%s", path);
    syntax_free(&document.syntax);
    buffer_free(&text);
    return cluster;
}

void cluster_open_device(struct json_writer *json, uint64_t global_id, uint64_t local_id, enum device_type type)
{
    json_open_line(json, NULL, '{');
    json_put_int(json, "global_id", (int64_t)global_id);
    json_put_int(json, "local_id", (int64_t)local_id);
    json_put_text(json, "type", device_type_name(type));
}

void cluster_open_link(struct json_writer *json, uint64_t source_id, uint64_t target_id, enum link_type type,
                       double bandwidth)
{
    json_open_line(json, NULL, '{');
    json_put_int(json, "source_global_id", (int64_t)source_id);
    json_put_int(json, "target_global_id", (int64_t)target_id);
    json_put_text(json, "type", link_type_name(type));
    json_put_number(json, "bandwidth", bandwidth);
}
