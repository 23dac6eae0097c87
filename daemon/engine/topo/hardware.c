#include "engine/topo/hardware.h"

#include "base/macros.h"
#include "base/scan.h"

static const char *const device_names[] = {
    [DEVICE_UNKNOWN] = "UNKNOWN", [DEVICE_CPU] = "CPU", [DEVICE_NIC] = "NIC", [DEVICE_GPU] = "GPU",
    [DEVICE_XPU] = "XPU",         [DEVICE_DCU] = "DCU", [DEVICE_NPU] = "NPU",
};

static const char *const link_names[LINK_TYPE_COUNT] = {
    [LINK_UNKNOWN] = "UNKNOWN", [LINK_LOC] = "LOC",         [LINK_PIX] = "PIX", [LINK_PXB] = "PXB", [LINK_PHB] = "PHB",
    [LINK_NODE] = "NODE",       [LINK_SYS] = "SYS",         [LINK_PIB] = "PIB", [LINK_NVB] = "NVB", [LINK_NVL] = "NVL",
    [LINK_HCCS] = "HCCS",       [LINK_HCCS_SW] = "HCCS_SW", [LINK_SIO] = "SIO", [LINK_NET] = "NET",
};

struct str device_type_name(enum device_type type)
{
    return str_from(device_names[type]);
}

struct str link_type_name(enum link_type type)
{
    return str_from(link_names[type]);
}

bool device_type_parse(struct str name, enum device_type *type)
{
    for (unsigned i = 0; i < ARRAY_LEN(device_names); i++) {
        if (str_equal(name, device_type_name(i))) {
            *type = i;
            return true;
        }
    }
    return false;
}

bool link_type_parse(struct str name, enum link_type *type)
{
    for (unsigned i = 0; i < LINK_TYPE_COUNT; i++) {
        if (str_equal(name, link_type_name(i))) {
            *type = i;
            return true;
        }
    }
    return false;
}

/* An RTX A1000 is no A100. */
static bool names_chip(struct str model, struct str chip)
{
    size_t at;

    while ((at = str_find(model, chip)) != STR_NOT_FOUND) {
        model = str_skip(model, at + chip.len);
        if (!model.len || !is_digit(model.data[0]))
            return true;
    }
    return false;
}

struct gflops gpu_gflops(struct str model)
{
    static const struct {
        const char *chip, *variant;
        struct gflops gflops;
    } table[] = {
        {"H100", "PCIe", {48000, 24000}}, {"H100", "", {60000, 30000}}, {"A100", "", {19500, 9700}},
        {"A800", "", {19500, 9700}},      {"V100", "", {15700, 7800}},  {"P100", "", {10600, 5300}},
    };

    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        if (names_chip(model, str_from(table[i].chip)) && str_contains(model, str_from(table[i].variant)))
            return table[i].gflops;
    }
    return (struct gflops){0};
}
