/* cluster.h - the machines, accelerators and links of a cluster file, which is Paddle's format extended.
 *
 * Only accelerators take part, and they go by rank. Loading takes n log n in the file's size; pairs that the file does
 * not list cost nothing. A cluster never changes, and lives as long as its arena.
 */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/map.h"
#include "engine/formats/json/pyval.h"
#include "engine/topo/hardware.h"

enum {
    CLUSTER_FILE_MAX = 512 << 20,
    CLUSTER_DEVICES_MAX = 1 << 20,
    CLUSTER_NAME_MAX = 256,
    /* GB/s between two devices of which the file says nothing. */
    UNLISTED_BANDWIDTH = 24,
};

struct link {
    uint32_t target; /* A rank. */
    enum link_type type;
    double bandwidth, hop;
};

/* Sums of the same speeds may differ by rounding. */
#define FABRIC_TOLERANCE 0.99

/* What a GPU's links alone show. */
enum nvlink_state { NVLINK_SOUND, NVLINK_SLOW, NVLINK_SPLIT, NVLINK_OFF };

struct device {
    int64_t global_id, local_id;
    enum device_type type;
    uint32_t machine;
    struct str model, pci_bus_id, nic;
    double fabric_bandwidth, best_fabric_bandwidth; /* The first is negative if unknown; the second is its model's. */
    enum nvlink_state nvlink;
    double pcie_width, pcie_width_max;
    const struct link *links; /* Those listed with a bandwidth, by target. */
    size_t link_count;
};

#define NO_MESH SIZE_MAX

struct machine {
    struct str hostname;
    size_t first_rank, rank_count;
    size_t mesh; /* NO_MESH without an accelerator. */
};

/* The machines whose first accelerator is of one type and model. */
struct full_mesh {
    struct str name;
    const size_t *machines;
    size_t machine_count, most_ranks;
};

/* Microseconds. */
struct latencies {
    double base, intra, inter;
};

struct cluster {
    const struct machine *machines;
    const struct device *ranks;
    const struct full_mesh *meshes;
    size_t machine_count, rank_count, mesh_count;
    double net_bandwidth, switch_latency;
    struct latencies ring, tree;
};

/* A node file is a cluster of one. NULL, with an error that names the file and the place, if it is not sound. */
const struct cluster *cluster_load(struct arena *arena, const char *path, struct error *err);
/* The same for a parsed document, of which it keeps nothing. */
const struct cluster *cluster_from_json(struct arena *arena, const struct pyval *document, struct error *err);
/* The document's machines, as a list of objects. */
bool cluster_json_machines(const struct pyval *document, struct pyval *machines, struct error *err);

/* Listed or not. */
struct link cluster_link(const struct cluster *cluster, size_t from, size_t to);
/* What joins two different devices when the file lists nothing for them. */
struct link cluster_unlisted_link(const struct cluster *cluster, bool across_machines);

static inline struct str cluster_host(const struct cluster *cluster, size_t rank)
{
    return cluster->machines[cluster->ranks[rank].machine].hostname;
}

/* Microseconds for each byte. */
static inline double link_beta(struct link link)
{
    return link.bandwidth > 0 ? 1 / (1000 * link.bandwidth) : 0;
}
