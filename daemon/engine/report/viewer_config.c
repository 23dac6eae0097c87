#include "engine/report/viewer_config.h"

#include <stdlib.h>

#include "base/macros.h"

#define COLOR(color, range, description, level) \
    "\"" color "\":{\"value\":" range ",\"description\":\"" description "\",\"accuracy_level\":\"" level "\"}"
#define TIP(field, sentence) "\"" field "\":\"" sentence "\""

/* clang-format off */
#define UNMATCHED_COLOR COLOR("#C7C7C7", "[]", "The other run has no such node.", "unmatched node")
#define ALL_COLORS \
    COLOR("#FFFCF3", "[0,0.3]", "Its parameters were compared and found sound.", "pass") "," \
    COLOR("#FFDC7F", "[0.3,0.6]", "A parameter has a warning; its Err_message says why.", "warning") "," \
    COLOR("#FF704D", "[0.6,1]", "A parameter has an error; its Err_message says why.", "error") "," \
    UNMATCHED_COLOR
#define STATISTICS_TIPS \
    TIP("Max diff", "The largest element of the target minus that of the golden run.") "," \
    TIP("Min diff", "The smallest element of the target minus that of the golden run.") "," \
    TIP("Mean diff", "The mean of the target minus that of the golden run.") "," \
    TIP("L2norm diff", "The L2 norm of the target minus that of the golden run.")
#define MD5_TIPS TIP("md5", "A checksum of the bytes: a CRC, or with summary_mode xor an XOR.")
#define TENSOR_TIPS \
    TIP("One Thousandth Err Ratio", "The share of elements with a relative error below 0.001; 1 is best.") "," \
    TIP("Five Thousandths Err Ratio", "The share of elements with a relative error below 0.005; 1 is best.") "," \
    TIP("Cosine", "The cosine of the angle between the two tensors; 1 is best.") "," \
    TIP("MaxAbsErr", "The largest difference between two elements; 0 is best.") "," \
    TIP("MaxRelativeErr", "The largest difference relative to the golden element; 0 is best.")
/* clang-format on */

static const struct {
    struct str task, tool_tip, node_colors;
} modes[] = {
    [MODE_STATISTICS] = {STR_INIT("summary"), STR_INIT("{" STATISTICS_TIPS "}"), STR_INIT("{" ALL_COLORS "}")},
    [MODE_MD5] = {STR_INIT("md5"), STR_INIT("{" MD5_TIPS "}"), STR_INIT("{" ALL_COLORS "}")},
    [MODE_TENSOR] = {STR_INIT("all"), STR_INIT("{" TENSOR_TIPS "}"), STR_INIT("{" ALL_COLORS "}")},
    [MODE_STRUCTURE] = {STR_INIT("structure"), STR_INIT("{" TENSOR_TIPS "}"), STR_INIT("{" UNMATCHED_COLOR "}")},
};

static int order_numbers(const void *first, const void *second)
{
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;

    return COMPARE(a, b);
}

static struct str distinct_numbers(struct arena *arena, int64_t *numbers, size_t count)
{
    struct buffer text = {0};

    qsort(numbers, count, sizeof *numbers, order_numbers);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && numbers[i] == numbers[i - 1])
            continue;
        buffer_add(&text, i ? STR(", ") : STR("["));
        buffer_add_int(&text, numbers[i]);
    }
    buffer_add_char(&text, ']');
    return buffer_move_to(&text, arena);
}

struct visdb_config viewer_config(struct arena *arena, const struct plan *plan, enum dump_mode mode)
{
    int64_t *steps = ARENA_ARRAY(arena, int64_t, plan->count), *ranks = ARENA_ARRAY(arena, int64_t, plan->count);
    struct visdb_config config = {.graph_type = STR("build"), .node_colors = STR("null")};

    for (size_t i = 0; i < plan->count; i++) {
        steps[i] = plan->units[i].id.step;
        ranks[i] = plan->units[i].id.rank;
    }
    config.steps = distinct_numbers(arena, steps, plan->count);
    config.ranks = distinct_numbers(arena, ranks, plan->count);
    if (plan->units[0].ranks[SIDE_GOLDEN]) {
        config.graph_type = STR("compare");
        config.task = modes[mode].task;
        config.tool_tip = modes[mode].tool_tip;
        config.node_colors = modes[mode].node_colors;
    }
    return config;
}
