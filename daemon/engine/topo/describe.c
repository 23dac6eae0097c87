#include "engine/topo/describe.h"

#include <inttypes.h>

enum { RANGES_SHOWN_MAX = 16 };

const char *describe_device(struct arena *arena, const struct cluster *cluster, size_t rank)
{
    return arena_printf(arena, "%s device %" PRId64, cluster_host(cluster, rank).data, cluster->ranks[rank].local_id)
        .data;
}

const char *describe_rank(struct arena *arena, const struct cluster *cluster, size_t rank)
{
    const struct device *device = &cluster->ranks[rank];
    struct str model = device->model.len ? device->model : device_type_name(device->type);
    struct str text = arena_printf(arena, "rank %zu = %s (%s%s%s)", rank, describe_device(arena, cluster, rank),
                                   model.data, device->pci_bus_id.len ? ", " : "", device->pci_bus_id.data);

    return text.data;
}

const char *describe_link(struct arena *arena, const struct cluster *cluster, size_t source, struct cluster_link link)
{
    const struct device *from = &cluster->ranks[source], *to = &cluster->ranks[link.target];
    struct str text =
        arena_printf(arena, "%s -> %s, %s %g GB/s", describe_device(arena, cluster, source),
                     describe_device(arena, cluster, link.target), link_type_name(link.type).data, link.bandwidth);

    if (from->machine != to->machine && from->nic.len && to->nic.len)
        text = arena_printf(arena, "%s, %s -> %s", text.data, from->nic.data, to->nic.data);
    return text.data;
}

const char *describe_ranges(struct arena *arena, const size_t *numbers, size_t count)
{
    struct buffer text = {0};
    size_t first = 0;

    for (size_t shown = 0, last; first < count && shown < RANGES_SHOWN_MAX; first = last + 1, shown++) {
        for (last = first; last + 1 < count && numbers[last + 1] == numbers[last] + 1;)
            last++;
        buffer_printf(&text, "%s%zu", first ? "," : "", numbers[first]);
        if (last > first)
            buffer_printf(&text, "-%zu", numbers[last]);
    }
    if (first < count)
        buffer_printf(&text, " and %zu more", count - first);
    return buffer_move_to(&text, arena).data;
}
