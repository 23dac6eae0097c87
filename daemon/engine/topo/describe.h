/* describe.h - a cluster's devices, links and faults in words. The text holds the file's names as they are. */
#pragma once

#include "engine/topo/cluster.h"

/* "node-2 device 3". */
void describe_device(struct buffer *out, const struct cluster *cluster, size_t rank);
/* "rank 11 = node-2 device 3 (NVIDIA H100 80GB HBM3, 00000000:5D:00.0)". */
void describe_rank(struct buffer *out, const struct cluster *cluster, size_t rank);
/* "node-1 device 7 -> node-2 device 0, NET 50 GB/s, mlx5_7 -> mlx5_0". */
void describe_link(struct buffer *out, const struct cluster *cluster, size_t source, struct link link);

enum cluster_fault { FAULT_DEVICE_COUNT, FAULT_FABRIC, FAULT_PCIE_WIDTH, CLUSTER_FAULT_COUNT };

const char *cluster_fault_name(enum cluster_fault fault);
/* Whether the rank's device has the fault, or for FAULT_DEVICE_COUNT its machine. */
bool rank_has_fault(const struct cluster *cluster, size_t rank, enum cluster_fault fault);
void describe_fault(struct buffer *out, const struct cluster *cluster, size_t rank, enum cluster_fault fault);
