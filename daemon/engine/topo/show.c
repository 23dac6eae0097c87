#include "engine/topo/show.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/printable.h"
#include "engine/topo/describe.h"

/* A machine with more accelerators gets no matrix. */
enum { SHOWN_MATRIX_MAX = 64, HOSTS_NAMED_MAX = 4 };

#define NO_MATRIX SIZE_MAX

/* Machines that are linked alike inside share a matrix. */
struct matrices {
    struct machine_set *sets;
    size_t *of_machine;
    size_t count;
};

static struct str links_signature(struct buffer *signature, const struct cluster *cluster,
                                  const struct machine *machine)
{
    signature->len = 0;
    for (size_t row = 0; row < machine->rank_count; row++) {
        const struct device *device = &cluster->ranks[machine->first_rank + row];

        for (size_t i = 0; i < device->link_count; i++) {
            const struct cluster_link *link = &device->links[i];
            double cell[] = {(double)(link->target - machine->first_rank), link->type, link->bandwidth};

            if (cluster->ranks[link->target].machine == device->machine) {
                buffer_add_char(signature, ',');
                buffer_add_bytes(signature, cell, sizeof cell);
            }
        }
        buffer_add_char(signature, ';');
    }
    return buffer_str(signature);
}

static struct matrices find_matrices(struct arena *arena, const struct cluster *cluster)
{
    struct matrices found = {0};
    struct buffer signature = {0};
    struct map known;

    found.of_machine = ARENA_ARRAY(arena, size_t, cluster->machine_count);
    found.sets = ARENA_ARRAY(arena, struct machine_set, cluster->machine_count);
    map_init(&known, arena, 0);
    for (size_t i = 0; i < cluster->machine_count; i++) {
        const struct machine *machine = &cluster->machines[i];

        found.of_machine[i] = NO_MATRIX;
        if (machine->rank_count && machine->rank_count <= SHOWN_MATRIX_MAX)
            found.of_machine[i] =
                machine_sets_add(found.sets, &known, links_signature(&signature, cluster, machine), cluster, i);
    }
    found.count = known.count;
    buffer_free(&signature);
    return found;
}

/* A machine's fault is told once, with its first rank. */
static bool is_finding(const struct cluster *cluster, size_t rank, enum cluster_fault fault)
{
    return cluster->ranks[rank].faults[fault] &&
           (fault != FAULT_DEVICE_COUNT || cluster->machines[cluster->ranks[rank].machine].first_rank == rank);
}

static void put_device(struct json_writer *json, const char *key, const struct cluster *cluster, size_t rank)
{
    const struct device *device = &cluster->ranks[rank];

    json_open_line(json, key, '{');
    json_put_number(json, "rank", (double)rank);
    json_put_text(json, "host", cluster_host(cluster, rank));
    json_put_number(json, "local_id", (double)device->local_id);
    json_put_number(json, "global_id", (double)device->global_id);
    json_put_text(json, "model", device->model);
    if (device->pci_bus_id.len)
        json_put_text(json, "pci_bus_id", device->pci_bus_id);
    if (device->nic.len)
        json_put_text(json, "nic", device->nic);
    json_close(json, '}');
}

static void put_meshes(struct json_writer *json, const struct cluster *cluster)
{
    json_open(json, "meshes", '[');
    for (const struct machine_set *mesh = cluster->meshes; mesh < cluster->meshes + cluster->mesh_count; mesh++) {
        json_open_line(json, NULL, '{');
        json_put_text(json, "name", mesh->name);
        json_open_line(json, "machines", '[');
        for (size_t i = 0; i < mesh->machine_count; i++)
            json_put_number(json, NULL, (double)mesh->machines[i]);
        json_close(json, ']');
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_findings(struct json_writer *json, const struct cluster *cluster)
{
    json_open(json, "findings", '[');
    for (size_t rank = 0; rank < cluster->rank_count; rank++) {
        for (enum cluster_fault fault = 0; fault < CLUSTER_FAULT_COUNT; fault++) {
            if (!is_finding(cluster, rank, fault))
                continue;
            json_open_line(json, NULL, '{');
            json_put_text(json, "kind", str_from(cluster_fault_name(fault)));
            json_put_text(json, "host", cluster_host(cluster, rank));
            if (fault != FAULT_DEVICE_COUNT)
                json_put_number(json, "rank", (double)rank);
            json_put_text(json, "text", str_from(cluster->ranks[rank].faults[fault]));
            json_close(json, '}');
        }
    }
    json_close(json, ']');
}

static void put_cells(struct json_writer *json, const struct cluster *cluster, const struct machine *machine,
                      bool types)
{
    json_open(json, types ? "types" : "bandwidths", '[');
    for (size_t row = 0; row < machine->rank_count; row++) {
        json_open_line(json, NULL, '[');
        for (size_t column = 0; column < machine->rank_count; column++) {
            struct cluster_link link = cluster_link(cluster, machine->first_rank + row, machine->first_rank + column);

            if (types)
                json_put_text(json, NULL, link_type_name(link.type));
            else
                json_put_number(json, NULL, link.bandwidth);
        }
        json_close(json, ']');
    }
    json_close(json, ']');
}

static void put_hosts_and_matrices(struct json_writer *json, struct arena *arena, const struct cluster *cluster)
{
    struct matrices matrices = find_matrices(arena, cluster);

    json_open(json, "hosts", '[');
    for (size_t i = 0; i < cluster->machine_count; i++) {
        json_open_line(json, NULL, '{');
        json_put_text(json, "host", cluster->machines[i].hostname);
        json_put_number(json, "first_rank", (double)cluster->machines[i].first_rank);
        json_put_number(json, "ranks", (double)cluster->machines[i].rank_count);
        if (matrices.of_machine[i] != NO_MATRIX)
            json_put_number(json, "matrix", (double)matrices.of_machine[i]);
        json_close(json, '}');
    }
    json_close(json, ']');
    json_open(json, "matrices", '[');
    for (size_t i = 0; i < matrices.count; i++) {
        json_open(json, NULL, '{');
        put_cells(json, cluster, &cluster->machines[matrices.sets[i].machines[0]], true);
        put_cells(json, cluster, &cluster->machines[matrices.sets[i].machines[0]], false);
        json_close(json, '}');
    }
    json_close(json, ']');
}

void topo_show_json(struct buffer *out, struct arena *arena, const struct cluster *cluster)
{
    struct json_writer json = CLUSTER_WRITER(out);

    json_open(&json, NULL, '{');
    json_put_number(&json, "machines", (double)cluster->machine_count);
    json_put_number(&json, "ranks", (double)cluster->rank_count);
    json_put_bool(&json, "heterogeneous", cluster->mesh_count > 1);
    json_put_number(&json, "net_bandwidth", cluster->net_bandwidth);
    put_meshes(&json, cluster);
    json_open(&json, "devices", '[');
    for (size_t rank = 0; rank < cluster->rank_count; rank++)
        put_device(&json, NULL, cluster, rank);
    json_close(&json, ']');
    put_findings(&json, cluster);
    put_hosts_and_matrices(&json, arena, cluster);
    json_close(&json, '}');
}

/* For a line that holds the file's names, which need escaping. */
static void PRINTF_LIKE(2, 3) add_line(struct buffer *out, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    char *line = xvasprintf(format, args);
    va_end(args);
    printable_add(out, str_from(line));
    buffer_add_char(out, '\n');
    free(line);
}

static void show_meshes(struct buffer *out, struct arena *arena, const struct cluster *cluster)
{
    buffer_printf(out, "%zu machine%s, %zu rank%s%s", cluster->machine_count, plural_ending(cluster->machine_count),
                  cluster->rank_count, plural_ending(cluster->rank_count),
                  cluster->mesh_count > 1 ? ", heterogeneous" : "");
    if (cluster->machine_count > 1)
        buffer_printf(out, "; %g GB/s between machines", cluster->net_bandwidth);
    buffer_add_char(out, '\n');
    for (const struct machine_set *mesh = cluster->meshes; mesh < cluster->meshes + cluster->mesh_count; mesh++)
        add_line(out, "Mesh %s: machine%s %s", mesh->name.data, plural_ending(mesh->machine_count),
                 describe_ranges(arena, mesh->machines, mesh->machine_count));
}

static void show_machine(struct buffer *out, struct arena *arena, const struct cluster *cluster, size_t index)
{
    const struct machine *machine = &cluster->machines[index];

    buffer_add_char(out, '\n');
    add_line(out, "Machine %zu, %s%s", index, machine->hostname.data, machine->rank_count ? "" : ": no accelerator");
    for (size_t rank = machine->first_rank; rank < machine->first_rank + machine->rank_count; rank++) {
        struct str nic = cluster->ranks[rank].nic;

        add_line(out, "  %s%s%s", describe_rank(arena, cluster, rank), nic.len ? ", NIC " : "", nic.data);
    }
}

static void show_cells(struct buffer *out, struct arena *arena, const struct cluster *cluster,
                       const struct machine *machine)
{
    size_t first = machine->first_rank, count = machine->rank_count;
    struct str *cells = ARENA_ARRAY(arena, struct str, count * count);
    int width = 0;

    for (size_t i = 0; i < count * count; i++) {
        size_t from = first + i / count, to = first + i % count;
        struct cluster_link link = cluster_link(cluster, from, to);

        cells[i] =
            from == to ? STR("-") : arena_printf(arena, "%s %.4g", link_type_name(link.type).data, link.bandwidth);
        width = MAX(width, (int)cells[i].len);
    }
    buffer_add(out, STR("\n    "));
    for (size_t column = 0; column < count; column++)
        buffer_printf(out, "  %*" PRId64, width, cluster->ranks[first + column].local_id);
    for (size_t row = 0; row < count; row++) {
        buffer_printf(out, "\n%4" PRId64, cluster->ranks[first + row].local_id);
        for (size_t column = 0; column < count; column++)
            buffer_printf(out, "  %*s", width, cells[row * count + column].data);
    }
    buffer_add_char(out, '\n');
}

static void show_matrix(struct buffer *out, struct arena *arena, const struct cluster *cluster,
                        const struct machine_set *set)
{
    for (size_t i = 0; i < MIN(set->machine_count, HOSTS_NAMED_MAX); i++) {
        buffer_add(out, i ? STR(", ") : STR("\nLinks in GB/s, from row to column, within "));
        printable_add(out, cluster->machines[set->machines[i]].hostname);
    }
    if (set->machine_count > HOSTS_NAMED_MAX)
        buffer_printf(out, " and %zu more", set->machine_count - HOSTS_NAMED_MAX);
    show_cells(out, arena, cluster, &cluster->machines[set->machines[0]]);
}

static void show_findings(struct buffer *out, struct arena *arena, const struct cluster *cluster)
{
    size_t count = 0;

    for (size_t rank = 0; rank < cluster->rank_count; rank++) {
        for (enum cluster_fault fault = 0; fault < CLUSTER_FAULT_COUNT; fault++) {
            if (!is_finding(cluster, rank, fault))
                continue;
            if (!count++)
                buffer_add(out, STR("\nFindings\n"));
            add_line(out, "  %-14s%s: %s", cluster_fault_name(fault),
                     fault == FAULT_DEVICE_COUNT ? cluster_host(cluster, rank).data
                                                 : describe_rank(arena, cluster, rank),
                     cluster->ranks[rank].faults[fault]);
        }
    }
    if (!count)
        buffer_add(out, STR("\nNo findings.\n"));
}

void topo_show_text(struct buffer *out, struct arena *arena, const struct cluster *cluster)
{
    struct matrices matrices = find_matrices(arena, cluster);

    show_meshes(out, arena, cluster);
    for (size_t i = 0; i < cluster->machine_count; i++)
        show_machine(out, arena, cluster, i);
    for (size_t i = 0; i < matrices.count; i++)
        show_matrix(out, arena, cluster, &matrices.sets[i]);
    show_findings(out, arena, cluster);
}

void topo_path_json(struct buffer *out, const struct cluster *cluster, size_t from, size_t to)
{
    struct cluster_link link = cluster_link(cluster, from, to);
    struct json_writer json = CLUSTER_WRITER(out);

    json_open(&json, NULL, '{');
    put_device(&json, "from", cluster, from);
    put_device(&json, "to", cluster, to);
    json_put_text(&json, "type", link_type_name(link.type));
    json_put_number(&json, "bandwidth", link.bandwidth);
    json_put_number(&json, "beta", link_beta(link));
    json_put_number(&json, "hop", link.hop);
    json_put_bool(&json, "cross_machine", cluster->ranks[from].machine != cluster->ranks[to].machine);
    json_close(&json, '}');
}

void topo_path_text(struct buffer *out, struct arena *arena, const struct cluster *cluster, size_t from, size_t to)
{
    struct cluster_link link = cluster_link(cluster, from, to);

    add_line(out, "%s", describe_rank(arena, cluster, from));
    add_line(out, "%s", describe_rank(arena, cluster, to));
    add_line(out, "%s", describe_link(arena, cluster, from, link));
    add_line(out, "%g hop%s, beta %.4g us a byte", link.hop, link.hop == 1 ? "" : "s", link_beta(link));
}

static const char *const algorithm_names[] = {[ALGORITHM_RING] = "ring", [ALGORITHM_TREE] = "tree"};

void topo_cost_json(struct buffer *out, const struct device_group *group, const struct cost *cost, double size)
{
    struct json_writer json = CLUSTER_WRITER(out);

    json_open(&json, NULL, '{');
    json_put_number(&json, "ranks", (double)group->members.count);
    json_put_number(&json, "machines", (double)group->part_count);
    json_put_text(&json, "algo", str_from(algorithm_names[cost->algorithm]));
    json_put_number(&json, "alpha_us", cost->time.alpha);
    json_put_number(&json, "beta", cost->beta);
    json_put_number(&json, "time_us", estimate_time(cost->time, size));
    json_put_number(&json, "bound_us", estimate_time(cost->bound, size));
    json_close(&json, '}');
}

void topo_cost_text(struct buffer *out, struct arena *arena, const struct cluster *cluster,
                    const struct device_group *group, const struct cost *cost, double size)
{
    add_line(out, "%.0f bytes over %zu rank%s on %zu machine%s", size, group->members.count,
             plural_ending(group->members.count), group->part_count, plural_ending(group->part_count));
    add_line(out, "  Time     %.1f us as a %s through the slowest link (alpha %.1f us, beta %.4g us a byte)",
             estimate_time(cost->time, size), algorithm_names[cost->algorithm], cost->time.alpha, cost->beta);
    add_line(out, "  Bound    %.1f us as a ring that keeps every link busy", estimate_time(cost->bound, size));
    if (group->members.count > 1)
        add_line(out, "  Slowest  %s", describe_link(arena, cluster, group->slowest_source, group->slowest));
}
