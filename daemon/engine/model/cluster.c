#include "engine/model/cluster.h"

#include <stdlib.h>

static const char *const device_names[] = {
    [DEVICE_UNKNOWN] = "UNKNOWN", [DEVICE_CPU] = "CPU", [DEVICE_NIC] = "NIC", [DEVICE_GPU] = "GPU",
    [DEVICE_XPU] = "XPU",         [DEVICE_DCU] = "DCU", [DEVICE_NPU] = "NPU",
};

static const char *const link_names[LINK_TYPE_COUNT] = {
    [LINK_UNKNOWN] = "UNKNOWN", [LINK_LOC] = "LOC",         [LINK_PIX] = "PIX", [LINK_PXB] = "PXB", [LINK_PHB] = "PHB",
    [LINK_NODE] = "NODE",       [LINK_SYS] = "SYS",         [LINK_PIB] = "PIB", [LINK_NVB] = "NVB", [LINK_NVL] = "NVL",
    [LINK_HCCS] = "HCCS",       [LINK_HCCS_SW] = "HCCS_SW", [LINK_SIO] = "SIO", [LINK_UB] = "UB",   [LINK_NET] = "NET",
};

struct str device_type_name(enum device_type type)
{
    return str_from(device_names[type]);
}

struct str link_type_name(enum link_type type)
{
    return str_from(link_names[type]);
}

const char *cluster_fault_name(enum cluster_fault fault)
{
    static const char *const names[CLUSTER_FAULT_COUNT] = {"device-count", "fabric", "pcie-width"};

    return names[fault];
}

bool device_type_parse(struct str name, enum device_type *type)
{
    for (*type = ARRAY_LEN(device_names) - 1; *type && !str_equal(name, device_type_name(*type));)
        --*type;
    return str_equal(name, device_type_name(*type));
}

bool link_type_parse(struct str name, enum link_type *type)
{
    for (*type = LINK_TYPE_COUNT - 1; *type && !str_equal(name, link_type_name(*type));)
        --*type;
    return str_equal(name, link_type_name(*type));
}

static int compare_links(const void *a, const void *b)
{
    return COMPARE(((const struct cluster_link *)a)->target, ((const struct cluster_link *)b)->target);
}

struct cluster_link cluster_unlisted_link(const struct cluster *cluster, bool across_machines)
{
    if (across_machines)
        return (struct cluster_link){.type = LINK_NET, .bandwidth = cluster->net_bandwidth, .hop = 1};
    return (struct cluster_link){.type = LINK_UNKNOWN, .bandwidth = UNLISTED_BANDWIDTH};
}

struct cluster_link cluster_link(const struct cluster *cluster, size_t from, size_t to)
{
    const struct device *source = &cluster->ranks[from];
    struct cluster_link link = {.target = (uint32_t)to, .type = LINK_LOC};
    const struct cluster_link *listed =
        source->link_count ? bsearch(&link, source->links, source->link_count, sizeof link, compare_links) : NULL;

    if (listed || from == to)
        return listed ? *listed : link;
    link = cluster_unlisted_link(cluster, source->machine != cluster->ranks[to].machine);
    link.target = (uint32_t)to;
    return link;
}
