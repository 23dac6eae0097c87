#include "engine/topo/show.h"

#include <stdio.h>

#include "base/printable.h"
#include "engine/topo/describe.h"

#define NO_MATRIX SIZE_MAX

/* Machines that are linked alike inside share a matrix. */
struct matrices {
    struct arena arena;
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
            const struct link *link = &device->links[i];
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

static struct matrices find_matrices(const struct cluster *cluster)
{
    struct matrices found = {0};
    struct buffer signature = {0};
    struct map known;

    found.of_machine = ARENA_ARRAY(&found.arena, size_t, cluster->machine_count);
    found.sets = ARENA_ARRAY(&found.arena, struct machine_set, cluster->machine_count);
    map_init(&known, &found.arena, 0);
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
    return rank_has_fault(cluster, rank, fault) &&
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
    struct buffer text = {0};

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
            text.len = 0;
            describe_fault(&text, cluster, rank, fault);
            json_put_text(json, "text", buffer_str(&text));
            json_close(json, '}');
        }
    }
    json_close(json, ']');
    buffer_free(&text);
}

static void put_cells(struct json_writer *json, const struct cluster *cluster, const struct machine *machine,
                      bool types)
{
    json_open(json, types ? "types" : "bandwidths", '[');
    for (size_t row = 0; row < machine->rank_count; row++) {
        json_open_line(json, NULL, '[');
        for (size_t column = 0; column < machine->rank_count; column++) {
            struct link link = cluster_link(cluster, machine->first_rank + row, machine->first_rank + column);

            if (types)
                json_put_text(json, NULL, link_type_name(link.type));
            else
                json_put_number(json, NULL, link.bandwidth);
        }
        json_close(json, ']');
    }
    json_close(json, ']');
}

static void put_hosts_and_matrices(struct json_writer *json, const struct cluster *cluster)
{
    struct matrices matrices = find_matrices(cluster);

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
    arena_free(&matrices.arena);
}

void topo_show_json(struct buffer *out, const struct cluster *cluster)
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
    put_hosts_and_matrices(&json, cluster);
    json_close(&json, '}');
}

/* Lines are gathered in `line`, since they hold the file's names, and escaped as they end. */
struct page {
    struct buffer *out, line;
};

static void end_line(struct page *page)
{
    printable_add(page->out, buffer_str(&page->line));
    buffer_add_char(page->out, '\n');
    page->line.len = 0;
}

#define ADD_LINE(page, ...) (buffer_printf(&(page)->line, __VA_ARGS__), end_line(page))

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void show_meshes(struct page *page, const struct cluster *cluster)
{
    buffer_printf(&page->line, "%zu machine%s, %zu rank%s%s", cluster->machine_count, plural(cluster->machine_count),
                  cluster->rank_count, plural(cluster->rank_count), cluster->mesh_count > 1 ? ", heterogeneous" : "");
    if (cluster->machine_count > 1)
        buffer_printf(&page->line, "; %g GB/s between machines", cluster->net_bandwidth);
    end_line(page);
    for (const struct machine_set *mesh = cluster->meshes; mesh < cluster->meshes + cluster->mesh_count; mesh++) {
        buffer_printf(&page->line, "Mesh %s: machine%s ", mesh->name.data, plural(mesh->machine_count));
        group_add_ranges(&page->line, mesh->machines, mesh->machine_count);
        end_line(page);
    }
}

static void show_machines(struct page *page, const struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->machine_count; i++) {
        const struct machine *machine = &cluster->machines[i];

        end_line(page);
        ADD_LINE(page, "Machine %zu, %s%s", i, machine->hostname.data, machine->rank_count ? "" : ": no accelerator");
        for (size_t rank = machine->first_rank; rank < machine->first_rank + machine->rank_count; rank++) {
            struct str nic = cluster->ranks[rank].nic;

            buffer_add(&page->line, STR("  "));
            describe_rank(&page->line, cluster, rank);
            ADD_LINE(page, "%s%s", nic.len ? ", NIC " : "", nic.data);
        }
    }
}

enum { CELL_SIZE = 32, HOSTS_NAMED_MAX = 4 };

static int format_cell(char cell[CELL_SIZE], const struct cluster *cluster, size_t from, size_t to)
{
    struct link link = cluster_link(cluster, from, to);

    if (from == to)
        return snprintf(cell, CELL_SIZE, "-");
    return snprintf(cell, CELL_SIZE, "%s %.4g", link_type_name(link.type).data, link.bandwidth);
}

static void show_matrix(struct page *page, const struct cluster *cluster, const struct machine *machine)
{
    size_t first = machine->first_rank, end = first + machine->rank_count;
    char cell[CELL_SIZE];
    int width = 0;

    for (size_t from = first; from < end; from++) {
        for (size_t to = first; to < end; to++) {
            int length = format_cell(cell, cluster, from, to);

            width = MAX(width, length);
        }
    }
    buffer_add(&page->line, STR("    "));
    for (size_t to = first; to < end; to++)
        buffer_printf(&page->line, "  %*lld", width, (long long)cluster->ranks[to].local_id);
    end_line(page);
    for (size_t from = first; from < end; from++) {
        buffer_printf(&page->line, "%4lld", (long long)cluster->ranks[from].local_id);
        for (size_t to = first; to < end; to++) {
            format_cell(cell, cluster, from, to);
            buffer_printf(&page->line, "  %*s", width, cell);
        }
        end_line(page);
    }
}

static void show_matrices(struct page *page, const struct cluster *cluster)
{
    struct matrices matrices = find_matrices(cluster);

    for (const struct machine_set *set = matrices.sets; set < matrices.sets + matrices.count; set++) {
        end_line(page);
        buffer_add(&page->line, STR("Links in GB/s, from row to column, within "));
        for (size_t i = 0; i < MIN(set->machine_count, HOSTS_NAMED_MAX); i++)
            buffer_printf(&page->line, "%s%s", i ? ", " : "", cluster->machines[set->machines[i]].hostname.data);
        if (set->machine_count > HOSTS_NAMED_MAX)
            buffer_printf(&page->line, " and %zu more", set->machine_count - HOSTS_NAMED_MAX);
        end_line(page);
        show_matrix(page, cluster, &cluster->machines[set->machines[0]]);
    }
    arena_free(&matrices.arena);
}

static void show_findings(struct page *page, const struct cluster *cluster)
{
    size_t count = 0;

    end_line(page);
    for (size_t rank = 0; rank < cluster->rank_count; rank++) {
        for (enum cluster_fault fault = 0; fault < CLUSTER_FAULT_COUNT; fault++) {
            if (!is_finding(cluster, rank, fault))
                continue;
            if (!count++)
                ADD_LINE(page, "Findings");
            buffer_printf(&page->line, "  %-14s", cluster_fault_name(fault));
            if (fault == FAULT_DEVICE_COUNT)
                buffer_add(&page->line, cluster_host(cluster, rank));
            else
                describe_rank(&page->line, cluster, rank);
            buffer_add(&page->line, STR(": "));
            describe_fault(&page->line, cluster, rank, fault);
            end_line(page);
        }
    }
    if (!count)
        ADD_LINE(page, "No findings.");
}

void topo_show_text(struct buffer *out, const struct cluster *cluster)
{
    struct page page = {.out = out};

    show_meshes(&page, cluster);
    show_machines(&page, cluster);
    show_matrices(&page, cluster);
    show_findings(&page, cluster);
    buffer_free(&page.line);
}

void topo_path_json(struct buffer *out, const struct cluster *cluster, size_t from, size_t to)
{
    struct link link = cluster_link(cluster, from, to);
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

void topo_path_text(struct buffer *out, const struct cluster *cluster, size_t from, size_t to)
{
    struct link link = cluster_link(cluster, from, to);
    struct page page = {.out = out};

    describe_rank(&page.line, cluster, from);
    end_line(&page);
    describe_rank(&page.line, cluster, to);
    end_line(&page);
    describe_link(&page.line, cluster, from, link);
    end_line(&page);
    ADD_LINE(&page, "%g hop%s, beta %.4g us a byte", link.hop, link.hop == 1 ? "" : "s", link_beta(link));
    buffer_free(&page.line);
}

static const char *algorithm_name(enum algorithm algorithm)
{
    return algorithm == ALGORITHM_TREE ? "tree" : "ring";
}

void topo_cost_json(struct buffer *out, const struct group *group, const struct cost *cost, double size)
{
    struct json_writer json = CLUSTER_WRITER(out);

    json_open(&json, NULL, '{');
    json_put_number(&json, "ranks", (double)group->rank_count);
    json_put_number(&json, "machines", (double)group->part_count);
    json_put_text(&json, "algo", str_from(algorithm_name(cost->algorithm)));
    json_put_number(&json, "alpha_us", cost->time.alpha);
    json_put_number(&json, "beta", cost->beta);
    json_put_number(&json, "time_us", estimate_time(cost->time, size));
    json_put_number(&json, "bound_us", estimate_time(cost->bound, size));
    json_close(&json, '}');
}

void topo_cost_text(struct buffer *out, const struct cluster *cluster, const struct group *group,
                    const struct cost *cost, double size)
{
    struct page page = {.out = out};

    ADD_LINE(&page, "%.0f bytes over %zu rank%s on %zu machine%s", size, group->rank_count, plural(group->rank_count),
             group->part_count, plural(group->part_count));
    ADD_LINE(&page, "  Time     %.1f us as a %s through the slowest link (alpha %.1f us, beta %.4g us a byte)",
             estimate_time(cost->time, size), algorithm_name(cost->algorithm), cost->time.alpha, cost->beta);
    ADD_LINE(&page, "  Bound    %.1f us as a ring that keeps every link busy", estimate_time(cost->bound, size));
    if (group->rank_count > 1) {
        buffer_add(&page.line, STR("  Slowest  "));
        describe_link(&page.line, cluster, group->slowest_source, group->slowest);
        end_line(&page);
    }
    buffer_free(&page.line);
}
