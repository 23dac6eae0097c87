/* cluster.h - the machines, accelerators and links of a cluster.
 *
 * Only accelerators take part, and they go by rank. Pairs that are not listed cost nothing. Once it is loaded
 * (topo/cluster.h) a cluster never changes, and lives as long as its arena.
 */
#pragma once

#include "base/macros.h"
#include "base/str.h"

enum {
    CLUSTER_DEVICES_MAX = 1 << 20,
    CLUSTER_NAME_MAX = 256,
    /* GB/s between two devices of which the file says nothing. */
    UNLISTED_BANDWIDTH = 24,
};

/* The accelerators come last. */
enum device_type { DEVICE_UNKNOWN, DEVICE_CPU, DEVICE_NIC, DEVICE_GPU, DEVICE_XPU, DEVICE_DCU, DEVICE_NPU };

enum link_type {
    LINK_UNKNOWN,
    LINK_LOC,
    /* Paths over PCIe, nearest first. */
    LINK_PIX,
    LINK_PXB,
    LINK_PHB,
    LINK_NODE,
    LINK_SYS,
    LINK_PIB,
    LINK_NVB,
    /* The fabric links. */
    LINK_NVL,
    LINK_HCCS,
    LINK_HCCS_SW,
    LINK_SIO,
    LINK_UB,
    LINK_NET,
    LINK_TYPE_COUNT
};

static inline bool device_is_accelerator(enum device_type type)
{
    return type >= DEVICE_GPU;
}

static inline bool link_is_fabric(enum link_type type)
{
    return type >= LINK_NVL && type <= LINK_UB;
}

struct str device_type_name(enum device_type type);
struct str link_type_name(enum link_type type);
/* A name that is not known gives false and the UNKNOWN type. */
bool device_type_parse(struct str name, enum device_type *type);
bool link_type_parse(struct str name, enum link_type *type);

struct cluster_link {
    uint32_t target; /* A rank. */
    enum link_type type;
    double bandwidth, hop;
};

/* Every device of a machine has its FAULT_DEVICE_COUNT. */
enum cluster_fault { FAULT_DEVICE_COUNT, FAULT_FABRIC, FAULT_PCIE_WIDTH, CLUSTER_FAULT_COUNT };

const char *cluster_fault_name(enum cluster_fault fault);

struct device {
    int64_t global_id, local_id;
    enum device_type type;
    uint32_t machine;
    struct str model, pci_bus_id, nic;
    double fabric_bandwidth; /* Negative if unknown. */
    double pcie_width, pcie_width_max;
    const struct cluster_link *links; /* Those listed with a bandwidth, by target. */
    size_t link_count;
    const char *faults[CLUSTER_FAULT_COUNT]; /* In words, or NULL for each that it does not have. */
};

struct machine {
    struct str hostname;
    size_t first_rank, rank_count;
    size_t mesh; /* Only if it has a rank. */
};

struct machine_set {
    struct str name;
    size_t *machines; /* Ascending. */
    size_t machine_count, capacity, most_ranks;
};

/* Microseconds. */
struct latencies {
    double base, intra, inter;
};

struct cluster {
    struct machine *machines;
    struct device *ranks;
    struct machine_set *meshes; /* Each has the machines whose first accelerator is of one type and model. */
    size_t machine_count, rank_count, mesh_count;
    double net_bandwidth, switch_latency;
    struct latencies ring, tree;
};

/* Listed or not. */
struct cluster_link cluster_link(const struct cluster *cluster, size_t from, size_t to);
/* What joins two different devices when the file lists nothing for them. */
struct cluster_link cluster_unlisted_link(const struct cluster *cluster, bool across_machines);

static inline struct str cluster_host(const struct cluster *cluster, size_t rank)
{
    return cluster->machines[cluster->ranks[rank].machine].hostname;
}

/* Microseconds for each byte. */
static inline double link_beta(struct cluster_link link)
{
    return link.bandwidth > 0 ? 1 / (1000 * link.bandwidth) : 0;
}
