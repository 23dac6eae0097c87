#include "engine/topo/probe.h"

#include <math.h>

#include "base/map.h"
#include "base/scan.h"
#include "engine/formats/cluster/cluster_file.h"
#include "engine/topo/gpu_model.h"
#include "engine/topo/hardware.h"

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

/* The nearest NIC; of several, the one that the fewest devices have. */
static void put_nic(struct json_writer *json, const struct matrix *matrix, const struct matrix_entry *row)
{
    enum link_type best_path = LINK_UNKNOWN;
    struct matrix_entry *best = NULL;

    for (size_t column = 0; column < matrix->count; column++) {
        struct matrix_entry *nic = &matrix->entries[column];
        enum link_type path = nic->kind == LABEL_NIC ? pcie_path(row->cells[column]) : LINK_UNKNOWN;

        if (path != LINK_UNKNOWN && (!best || path < best_path || (path == best_path && nic->users < best->users))) {
            best_path = path;
            best = nic;
        }
    }
    if (!best)
        return;
    best->users++;
    put_known_text(json, "nic", best->name);
    json_put_text(json, "nic_path", link_type_name(best_path));
}

static void put_device(struct json_writer *json, const struct accelerator *device, size_t id)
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
        put_nic(json, device->matrix, row);
    }
    json_close(json, '}');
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

static void put_nics(struct json_writer *json, struct arena *arena, const struct matrix *matrices, struct str text)
{
    struct map rates;

    map_init(&rates, arena, 0);
    while (text.len) {
        struct str line = scan_until(&text, '\n'), name = scan_word(&line);
        double gigabits;

        if (scan_leading_number(line, &gigabits) && gigabits > 0)
            map_put(&rates, name, NULL)->pointer = arena_copy(arena, &gigabits, sizeof gigabits);
    }
    json_open(json, "nics", '[');
    for (const struct matrix *matrix = matrices; matrix < matrices + VENDOR_COUNT; matrix++) {
        for (const struct matrix_entry *entry = matrix->entries; entry < matrix->entries + matrix->count; entry++) {
            const double *gigabits = map_get(&rates, entry->name);

            if (entry->kind != LABEL_NIC)
                continue;
            json_open_line(json, NULL, '{');
            put_known_text(json, "name", entry->name);
            if (gigabits)
                json_put_number(json, "bandwidth", rounded(*gigabits / 8));
            json_close(json, '}');
        }
    }
    json_close(json, ']');
}

static void put_machine(struct json_writer *json, struct arena *arena, const struct hardware *hardware,
                        const struct captures *captures)
{
    const struct accelerator *devices = hardware->accelerators;
    struct str host = buffer_str(&captures->texts[CAPTURE_HOST]), name = scan_word(&host), address = scan_word(&host);
    struct str type = device_type_name(hardware->count ? devices->type : DEVICE_CPU);
    double bandwidth = hardware->count ? INFINITY : 0;

    for (size_t i = 0; i < hardware->count; i++)
        bandwidth = fmin(bandwidth, devices[i].pcie_bandwidth);
    json_open(json, NULL, '{');
    put_known_text(json, "hostname", name.len ? name : STR("localhost"));
    put_known_text(json, "addr", address.len ? address : STR("127.0.0.1"));
    json_put_number(json, "memory", rounded(hardware->memory));
    json_put_number(json, "sp_gflops", rounded(hardware->cpu_gflops));
    json_put_number(json, "dp_gflops", rounded(hardware->cpu_gflops / 2));
    json_put_number(json, "bandwidth", rounded(bandwidth));
    json_put_number(json, "latency", 0);
    json_put_text(json, "device_type", type);
    json_put_text(json, "device_type_full",
                  hardware->count ? arena_printf(arena, "%s-%.*s", type.data, STR_ARG(devices->model)) : type);
    json_open(json, "devices", '[');
    for (size_t id = 0; id < hardware->count; id++)
        put_device(json, &devices[id], id);
    json_close(json, ']');
    put_links(json, devices, hardware->count);
    put_nics(json, arena, hardware->matrices, buffer_str(&captures->texts[CAPTURE_NIC_RATES]));
    json_close(json, '}');
}

bool probe_write_node(struct buffer *out, struct captures *captures, struct job_env *env, struct error *err)
{
    struct hardware hardware;
    struct arena arena = {0};

    for (struct buffer *text = captures->texts; text < captures->texts + CAPTURE_COUNT; text++)
        text->len = scan_clean(text->data, text->len);
    bool ok = hardware_read(&hardware, &arena, captures, env, err);
    if (ok)
        put_machine(&CLUSTER_WRITER(out), &arena, &hardware, captures);
    arena_free(&arena);
    return ok;
}
