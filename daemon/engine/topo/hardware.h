/* hardware.h - a machine's processors, GPUs and NPUs, from its captures. It borrows those texts. */
#pragma once

#include "engine/model/cluster.h"
#include "engine/topo/capture.h"
#include "engine/topo/matrix.h"

/* Numbers are 0 when unknown, unless a comment says otherwise. */
struct accelerator {
    enum device_type type;
    uint64_t local_id;
    struct str model, pci_bus_id;
    double memory, pcie_bandwidth, pcie_width, pcie_width_max;
    double fabric_bandwidth; /* Negative when unknown. */
    double slowest_nvlink;
    const struct matrix *matrix; /* NULL if it is in none. */
    size_t column;
};

enum vendor { NVIDIA, ASCEND, VENDOR_COUNT };

struct hardware {
    struct matrix matrices[VENDOR_COUNT];
    struct accelerator *accelerators; /* The GPUs come first. */
    size_t count;
    double cpu_gflops, memory; /* The memory is in GiB. */
};

/* The result lives in the arena. An error or a warning names the capture and the line. */
bool hardware_read(struct hardware *hardware, struct arena *arena, const struct captures *captures, struct job_env *env,
                   struct error *err);

/* In single precision, over all sockets. */
double cpu_gflops(struct str lscpu);
/* The type and the bandwidth of the matrix's cell from `source` to `target`. */
enum link_type accelerator_link(const struct accelerator *source, const struct accelerator *target, double *bandwidth);
/* LINK_UNKNOWN unless the cell names a path over PCIe. */
enum link_type pcie_path(struct str cell);
