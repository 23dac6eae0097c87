/* accelerators.h - a machine's GPUs and NPUs, from what nvidia-smi and npu-smi print. They borrow those texts. */
#pragma once

#include "engine/job/env.h"
#include "engine/model/cluster.h"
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

typedef VECTOR(struct accelerator) accelerator_list;

/* These append. An error or a warning names the capture and the line. */
bool gpus_read(accelerator_list *list, struct str query, struct str nvlink, const struct matrix *matrix,
               struct job_env *env, struct error *err);
void npus_read(accelerator_list *list, struct str info, const struct matrix *matrix, struct job_env *env);

/* The type and the bandwidth of the matrix's cell from `source` to `target`. */
enum link_type accelerator_link(const struct accelerator *source, const struct accelerator *target, double *bandwidth);
/* LINK_UNKNOWN unless the cell names a path over PCIe. */
enum link_type pcie_path(struct str cell);
