#include "engine/topo/probe.h"

#include <math.h>
#include <stdlib.h>

#include "base/scan.h"
#include "engine/formats/cluster/cluster_file.h"
#include "engine/topo/accelerators.h"
#include "engine/topo/cpu.h"
#include "engine/topo/gpu_model.h"

enum vendor { NVIDIA, ASCEND, VENDOR_COUNT };

struct probe {
    struct str texts[CAPTURE_COUNT];
    struct arena arena;
    struct matrix matrices[VENDOR_COUNT];
    accelerator_list accelerators;
    struct json_writer json;
};

/* Without the digits that only rounding made. */
static double rounded(double number)
{
    return isfinite(number * 1e6) ? rint(number * 1e6) / 1e6 : 0;
}

static void put_known_text(struct json_writer *json, const char *key, struct str text)
{
    if (text.len)
        json_put_text(json, key, str_slice(text, 0, MIN(text.len, CLUSTER_NAME_MAX)));
}

/* The nearest NIC; of several, the one that the fewest devices have. `users` is by column. */
static void put_nic(struct json_writer *json, const struct matrix *matrix, const struct matrix_entry *row,
                    size_t *users)
{
    enum link_type best_path = LINK_UNKNOWN;
    size_t best = 0;

    for (size_t column = 0; column < matrix->count; column++) {
        enum link_type path = matrix->entries[column].kind == LABEL_NIC ? pcie_path(row->cells[column]) : LINK_UNKNOWN;

        if (path != LINK_UNKNOWN &&
            (best_path == LINK_UNKNOWN || path < best_path || (path == best_path && users[column] < users[best]))) {
            best_path = path;
            best = column;
        }
    }
    if (best_path == LINK_UNKNOWN)
        return;
    users[best]++;
    put_known_text(json, "nic", matrix->entries[best].name);
    json_put_text(json, "nic_path", link_type_name(best_path));
}

static void put_device(struct json_writer *json, const struct accelerator *device, size_t id, size_t *nic_users)
{
    struct gflops gflops = device->type == DEVICE_GPU ? gpu_model(device->model).gflops : (struct gflops){0};

    cluster_open_device(json, id, device->local_id, device->type);
    json_put_text(json, "model", device->model);
    json_put_number(json, "memory", rounded(device->memory));
    json_put_number(json, "sp_gflops", rounded(gflops.single));
    json_put_number(json, "dp_gflops", rounded(gflops.twice));
    put_known_text(json, "pci_bus_id", device->pci_bus_id);
    if (device->pcie_width > 0)
        json_put_number(json, "pcie_width", rounded(device->pcie_width));
    if (device->pcie_width_max > 0)
        json_put_number(json, "pcie_width_max", rounded(device->pcie_width_max));
    if (device->fabric_bandwidth >= 0)
        json_put_number(json, "fabric_bandwidth", rounded(device->fabric_bandwidth));
    if (device->matrix) {
        const struct matrix_entry *row = &device->matrix->entries[device->column];
        uint64_t node;

        if (row->cpu_affinity.len)
            json_put_text(json, "cpu_affinity", row->cpu_affinity);
        if (str_to_u64(row->numa_node, &node))
            json_put_number(json, "numa_node", (double)node);
        else
            put_known_text(json, "numa_node", row->numa_node);
        put_nic(json, device->matrix, row, nic_users);
    }
    json_close(json, '}');
}

static void put_devices(struct probe *probe)
{
    size_t *nic_users[VENDOR_COUNT];

    for (enum vendor vendor = 0; vendor < VENDOR_COUNT; vendor++)
        nic_users[vendor] = ARENA_ARRAY(&probe->arena, size_t, probe->matrices[vendor].count);
    json_open(&probe->json, "devices", '[');
    for (size_t id = 0; id < probe->accelerators.count; id++) {
        const struct accelerator *device = &probe->accelerators.items[id];

        put_device(&probe->json, device, id, nic_users[device->type == DEVICE_GPU ? NVIDIA : ASCEND]);
    }
    json_close(&probe->json, ']');
}

static void put_links(struct json_writer *json, const struct accelerator *devices, size_t count)
{
    json_open(json, "links", '[');
    for (size_t source = 0; source < count; source++) {
        for (size_t target = 0; target < count; target++) {
            double bandwidth;

            if (source == target || !devices[source].matrix || devices[source].matrix != devices[target].matrix)
                continue;
            enum link_type type = accelerator_link(&devices[source], &devices[target], &bandwidth);
            cluster_open_link(json, source, target, type, rounded(bandwidth));
            json_put_number(json, "latency", 0);
            json_close(json, '}');
        }
    }
    json_close(json, ']');
}

static void put_nics(struct probe *probe)
{
    struct map rates;

    map_init(&rates, &probe->arena, 0);
    for (struct str text = probe->texts[CAPTURE_NIC_RATES]; text.len;) {
        struct str line = scan_until(&text, '\n'), name = scan_word(&line);
        double gigabits;

        if (scan_leading_number(line, &gigabits) && gigabits > 0)
            map_put(&rates, name, NULL)->pointer = arena_copy(&probe->arena, &gigabits, sizeof gigabits);
    }
    json_open(&probe->json, "nics", '[');
    for (const struct matrix *matrix = probe->matrices; matrix < probe->matrices + VENDOR_COUNT; matrix++) {
        for (const struct matrix_entry *entry = matrix->entries; entry < matrix->entries + matrix->count; entry++) {
            const double *gigabits = map_get(&rates, entry->name);

            if (entry->kind != LABEL_NIC)
                continue;
            json_open_line(&probe->json, NULL, '{');
            put_known_text(&probe->json, "name", entry->name);
            if (gigabits)
                json_put_number(&probe->json, "bandwidth", rounded(*gigabits / 8));
            json_close(&probe->json, '}');
        }
    }
    json_close(&probe->json, ']');
}

static void put_machine(struct probe *probe)
{
    struct json_writer *json = &probe->json;
    const struct accelerator *first = probe->accelerators.count ? probe->accelerators.items : NULL;
    struct str host = probe->texts[CAPTURE_HOST], name = scan_word(&host), address = scan_word(&host);
    struct str type = device_type_name(first ? first->type : DEVICE_CPU);
    double gflops = cpu_gflops(probe->texts[CAPTURE_LSCPU]), bandwidth = first ? first->pcie_bandwidth : 0;

    for (size_t i = 1; first && i < probe->accelerators.count; i++)
        bandwidth = fmin(bandwidth, first[i].pcie_bandwidth);
    json_open(json, NULL, '{');
    put_known_text(json, "hostname", name.len ? name : STR("localhost"));
    put_known_text(json, "addr", address.len ? address : STR("127.0.0.1"));
    json_put_number(json, "memory", rounded(cpu_memory(probe->texts[CAPTURE_MEMINFO])));
    json_put_number(json, "sp_gflops", rounded(gflops));
    json_put_number(json, "dp_gflops", rounded(gflops / 2));
    json_put_number(json, "bandwidth", rounded(bandwidth));
    json_put_number(json, "latency", 0);
    json_put_text(json, "device_type", type);
    json_put_text(json, "device_type_full",
                  first ? arena_printf(&probe->arena, "%s-%.*s", type.data, STR_ARG(first->model)) : type);
    put_devices(probe);
    put_links(json, probe->accelerators.items, probe->accelerators.count);
    put_nics(probe);
    json_close(json, '}');
}

static bool read_matrix(struct probe *probe, enum vendor vendor, enum capture capture, struct job_env *env,
                        struct error *err)
{
    if (!matrix_parse(&probe->matrices[vendor], &probe->arena, probe->texts[capture], err))
        return error_prefix(err, "%s", capture_name(capture));
    if (!probe->matrices[vendor].count && scan_trim(probe->texts[capture]).len)
        env_warn(env, "%s holds no matrix, so the links are unknown", capture_name(capture));
    return true;
}

bool probe_write_node(struct buffer *out, struct captures *captures, struct job_env *env, struct error *err)
{
    struct probe probe = {.json = CLUSTER_WRITER(out)};

    for (enum capture capture = 0; capture < CAPTURE_COUNT; capture++) {
        struct buffer *text = &captures->texts[capture];

        text->len = scan_clean(text->data, text->len);
        probe.texts[capture] = buffer_str(text);
    }
    bool ok = read_matrix(&probe, NVIDIA, CAPTURE_GPU_MATRIX, env, err) &&
              read_matrix(&probe, ASCEND, CAPTURE_NPU_MATRIX, env, err) &&
              gpus_read(&probe.accelerators, probe.texts[CAPTURE_GPU_QUERY], probe.texts[CAPTURE_NVLINK],
                        &probe.matrices[NVIDIA], env, err);
    if (ok) {
        npus_read(&probe.accelerators, probe.texts[CAPTURE_NPU_INFO], &probe.matrices[ASCEND], env);
        put_machine(&probe);
    }
    free(probe.accelerators.items);
    arena_free(&probe.arena);
    return ok;
}
