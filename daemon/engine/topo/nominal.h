/* nominal.h - `topo default`: the cluster file that Paddle assumes when it is given none. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* The file then stays within what cluster_load reads. */
enum { NOMINAL_LINKS_MAX = 4000000 };

struct nominal_cluster {
    const char *model;
    double memory, intra_bandwidth, inter_bandwidth;
    uint64_t nodes, devices;
};

bool nominal_cluster_write(struct buffer *out, const struct nominal_cluster *cluster, struct error *err);
