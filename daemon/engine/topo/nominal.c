#include "engine/topo/nominal.h"

#include "engine/formats/cluster/cluster_file.h"
#include "engine/topo/gpu_model.h"

enum { PORT = 60009, MODEL_MAX = 128 };

struct nominal_device {
    enum device_type type;
    struct str model;
    double memory, half_gflops;
    struct gflops gflops;
};

static const struct nominal_device cpu = {
    DEVICE_CPU, STR_INIT("Intel(R) Xeon(R) Gold 6271C CPU @ 2.60G"), 503, 0, {150, 75}};
static const struct nominal_device nic = {.type = DEVICE_NIC};

static struct nominal_device accelerator_of(struct arena *arena, const struct nominal_cluster *cluster)
{
    static const struct {
        const char *model, *full_name;
        double half_gflops;
    } known[] = {
        {"V100", "Tesla V100-SXM2-", 125000}, {"A100", "Tesla A100-SXM-", 624000}, {"A30", "Tesla A30-SXM-", 0}};
    struct nominal_device part = {.memory = cluster->memory, .gflops = gpu_model(str_from(cluster->model)).gflops};
    const char *name = cluster->model;

    if (!device_type_parse(str_from(cluster->model), &part.type) || !device_is_accelerator(part.type))
        part.type = DEVICE_GPU;
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (strcmp(cluster->model, known[i].model) == 0) {
            name = known[i].full_name;
            part.half_gflops = known[i].half_gflops;
        }
    }
    part.model = arena_printf(arena, "%s%gGB", name, cluster->memory);
    return part;
}

static void put_device(struct json_writer *json, const struct nominal_device *part, uint64_t global_id,
                       uint64_t local_id)
{
    cluster_open_device(json, global_id, local_id, part->type);
    if (part->type != DEVICE_NIC) {
        json_put_text(json, "model", part->model);
        json_put_number(json, "memory", part->memory);
        json_put_number(json, "sp_gflops", part->gflops.single);
        json_put_number(json, "dp_gflops", part->gflops.twice);
    }
    if (device_is_accelerator(part->type))
        json_put_number(json, "hp_gflops", part->half_gflops);
    json_close(json, '}');
}

static void put_links(struct json_writer *json, const struct nominal_cluster *cluster, uint64_t first_id)
{
    json_open(json, "links", '[');
    for (uint64_t source = 0; source < cluster->devices + 2; source++) {
        for (uint64_t target = 0; target < cluster->devices + 2; target++) {
            bool fabric = source < cluster->devices && target < cluster->devices;

            if (source == target)
                continue;
            cluster_open_link(json, first_id + source, first_id + target, fabric ? LINK_NVL : LINK_PHB,
                              fabric ? cluster->intra_bandwidth : cluster->inter_bandwidth);
            json_close(json, '}');
        }
    }
    json_close(json, ']');
}

bool nominal_cluster_write(struct buffer *out, const struct nominal_cluster *cluster, struct error *err)
{
    double per_node = (double)cluster->devices + 2, nodes = (double)cluster->nodes;
    struct json_writer json = CLUSTER_WRITER(out);
    struct arena arena = {0};

    if (nodes * per_node > CLUSTER_DEVICES_MAX || nodes * per_node * (per_node - 1) > NOMINAL_LINKS_MAX)
        return error_set(err, "such a cluster has more than the limit of %d devices or %d links", CLUSTER_DEVICES_MAX,
                         NOMINAL_LINKS_MAX);
    if (strlen(cluster->model) > MODEL_MAX)
        return error_set(err, "the model's name is longer than the limit of %d bytes", MODEL_MAX);
    struct nominal_device accelerator = accelerator_of(&arena, cluster);

    json_open(&json, NULL, '{');
    json_put_number(&json, "net_bandwidth", cluster->inter_bandwidth);
    json_open(&json, "machines", '[');
    for (uint64_t node = 0, id = 0; node < cluster->nodes; node++, id += cluster->devices + 2) {
        json_open(&json, NULL, '{');
        json_put_text(&json, "hostname", arena_printf(&arena, "host_%llu", (unsigned long long)node));
        json_put_text(&json, "addr", STR("127.0.0.1"));
        json_put_number(&json, "port", PORT);
        json_open(&json, "devices", '[');
        for (uint64_t i = 0; i < cluster->devices; i++)
            put_device(&json, &accelerator, id + i, i);
        put_device(&json, &cpu, id + cluster->devices, 0);
        put_device(&json, &nic, id + cluster->devices + 1, 0);
        json_close(&json, ']');
        put_links(&json, cluster, id);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_close(&json, '}');
    arena_free(&arena);
    return true;
}
