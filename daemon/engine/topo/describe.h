/* describe.h - a cluster's devices and links in words. The texts live in the arena, and hold the file's names as they
 * are. */
#pragma once

#include "engine/topo/cluster.h"

/* "node-2 device 3". */
const char *describe_device(struct arena *arena, const struct cluster *cluster, size_t rank);
/* "rank 11 = node-2 device 3 (NVIDIA H100 80GB HBM3, 00000000:5D:00.0)". */
const char *describe_rank(struct arena *arena, const struct cluster *cluster, size_t rank);
/* "node-1 device 7 -> node-2 device 0, NET 50 GB/s, mlx5_7 -> mlx5_0". */
const char *describe_link(struct arena *arena, const struct cluster *cluster, size_t source, struct cluster_link link);
/* "0-3,8" for ascending numbers, as far as they fit on a line. */
const char *describe_ranges(struct arena *arena, const size_t *numbers, size_t count);

static inline const char *plural_ending(size_t count)
{
    return count == 1 ? "" : "s";
}
