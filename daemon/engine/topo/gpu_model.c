#include "engine/topo/gpu_model.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/scan.h"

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

/* The name of a virtual GPU ends in its profile, as in H100-80C, and does not tell what it is a part of. */
static bool is_virtual(struct str model)
{
    return model.len > 1 && model.data[model.len - 1] == 'C' && is_digit(model.data[model.len - 2]);
}

struct gpu_model gpu_model(struct str name)
{
    /* The first row that fits. */
    static const struct {
        const char *chip, *variant;
        struct gpu_model model;
    } table[] = {
        {"GB200", "", {{80000, 40000}, 50, true, 2}},
        {"B200", "", {{75000, 37000}, 50, true, 2}},
        {"GB300", "", {{0, 0}, 50, true, 2}},
        {"B300", "", {{75000, 1250}, 50, true, 2}},
        {"GH200", "", {{67000, 34000}, 25, true, 3}}, /* Two in one host may have no NVLink. */
        {"H200", "NVL", {{60000, 30000}, 25, false, 0}},
        {"H200", "", {{67000, 34000}, 25, true, 2}},
        {"H100", "PCIe", {{51000, 26000}, 25, false, 0}},
        {"H100", "CNX", {{0, 0}, 25, false, 0}},
        {"H100", "NVL", {{60000, 30000}, 25, false, 0}},
        {"H100", "", {{67000, 34000}, 25, true, 2}},
        {"H800", "PCIe", {{51000, 800}, 25, false, 0}},
        {"H800", "NVL", {{0, 0}, 25, false, 0}},
        {"H800", "", {{67000, 1000}, 25, true, 2}},
        {"H20", "", {{0, 0}, 25, true, 2}},
        {"A100", "SXM", {{19500, 9700}, 25, true, 2}},
        {"A100", "", {{19500, 9700}, 25, false, 0}},
        {"A800", "SXM", {{19500, 9700}, 25, true, 2}},
        {"A800", "", {{19500, 9700}, 25, false, 0}},
        {"V100S", "", {{16400, 8200}, 25, false, 0}},
        {"V100", "PCIE", {{14000, 7000}, 25, false, 0}},
        {"V100", "SXM", {{15700, 7800}, 25, false, 3}},
        {"V100", "", {{15700, 7800}, 25, false, 0}},
        {"P100", "PCIE", {{9300, 4700}, 20, false, 0}},
        {"P100", "SXM", {{10600, 5300}, 20, false, 3}},
        {"P100", "", {{10600, 5300}, 20, false, 0}},
    };

    struct gpu_model model = {.nvlink_bandwidth = 25};
    char *text = xstrdup_str(name);

    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        /* PCIe is spelled in either case. */
        if (names_chip(name, str_from(table[i].chip)) && strcasestr(text, table[i].variant)) {
            model = table[i].model;
            break;
        }
    }
    free(text);
    model.linked_from = is_virtual(name) ? 0 : model.linked_from;
    return model;
}
