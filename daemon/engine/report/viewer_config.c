#include "engine/report/viewer_config.h"

#include <stdlib.h>

#include "base/json_writer.h"

static const char *const tasks[] = {
    [MODE_STATISTICS] = "summary", [MODE_MD5] = "md5", [MODE_TENSOR] = "all", [MODE_STRUCTURE] = "structure"};

/* A comparison of structure alone has those of tensors. */
static struct str tool_tip(struct arena *arena, enum dump_mode mode)
{
    static const struct {
        enum dump_mode mode;
        const char *metric, *text;
    } tips[] = {
        {MODE_STATISTICS, "Max diff", "The largest element of the target minus that of the golden run."},
        {MODE_STATISTICS, "Min diff", "The smallest element of the target minus that of the golden run."},
        {MODE_STATISTICS, "Mean diff", "The mean of the target minus that of the golden run."},
        {MODE_STATISTICS, "L2norm diff", "The L2 norm of the target minus that of the golden run."},
        {MODE_MD5, "md5", "A checksum of the bytes: a CRC, or with summary_mode xor an XOR."},
        {MODE_TENSOR, "One Thousandth Err Ratio",
         "The share of elements with a relative error below 0.001; 1 is best."},
        {MODE_TENSOR, "Five Thousandths Err Ratio",
         "The share of elements with a relative error below 0.005; 1 is best."},
        {MODE_TENSOR, "Cosine", "The cosine of the angle between the two tensors; 1 is best."},
        {MODE_TENSOR, "MaxAbsErr", "The largest difference between two elements; 0 is best."},
        {MODE_TENSOR, "MaxRelativeErr", "The largest difference relative to the golden element; 0 is best."},
    };
    struct json_writer json = {.out = &(struct buffer){0}, .tight = true};

    json_open(&json, NULL, '{');
    for (size_t i = 0; i < ARRAY_LEN(tips); i++)
        if (tips[i].mode == (mode == MODE_STRUCTURE ? MODE_TENSOR : mode))
            json_put_text(&json, tips[i].metric, str_from(tips[i].text));
    json_close(&json, '}');
    return buffer_move_to(json.out, arena);
}

/* A comparison of structure alone has only the last. */
static struct str node_colors(struct arena *arena, enum dump_mode mode)
{
    static const struct {
        const char *color, *range, *description, *level;
    } colors[] = {
        {"#FFFCF3", "[0,0.3]", "Its parameters were compared and found sound.", "pass"},
        {"#FFDC7F", "[0.3,0.6]", "A parameter has a warning; its Err_message says why.", "warning"},
        {"#FF704D", "[0.6,1]", "A parameter has an error; its Err_message says why.", "error"},
        {"#C7C7C7", "[]", "The other run has no such node.", "unmatched node"},
    };
    struct json_writer json = {.out = &(struct buffer){0}, .tight = true};

    json_open(&json, NULL, '{');
    for (size_t i = mode == MODE_STRUCTURE ? ARRAY_LEN(colors) - 1 : 0; i < ARRAY_LEN(colors); i++) {
        json_open(&json, colors[i].color, '{');
        json_put_encoded(&json, "value", str_from(colors[i].range));
        json_put_text(&json, "description", str_from(colors[i].description));
        json_put_text(&json, "accuracy_level", str_from(colors[i].level));
        json_close(&json, '}');
    }
    json_close(&json, '}');
    return buffer_move_to(json.out, arena);
}

static int order_numbers(const void *first, const void *second)
{
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;

    return COMPARE(a, b);
}

static struct str distinct_numbers(struct arena *arena, int64_t *numbers, size_t count)
{
    struct json_writer json = {.out = &(struct buffer){0}};

    qsort(numbers, count, sizeof *numbers, order_numbers);
    json_open(&json, NULL, '[');
    for (size_t i = 0; i < count; i++)
        if (i == 0 || numbers[i] != numbers[i - 1])
            json_put_int(&json, NULL, numbers[i]);
    json_close(&json, ']');
    return buffer_move_to(json.out, arena);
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
        config.task = str_from(tasks[mode]);
        config.tool_tip = tool_tip(arena, mode);
        config.node_colors = node_colors(arena, mode);
    }
    return config;
}
