#include "engine/graph/overflow.h"

#include "engine/formats/msprobe/leaf.h"

#include <math.h>
#include <strings.h>

static const double sudden_growth = 100;

/* APIs that handle uninitialised memory. Garbage in their first value under `key` means nothing. */
static const struct buffer_api {
    struct str name;
    enum op_key key;
    struct str buffer_keyword; /* If the buffer may be a keyword, then the other keywords count too. */
} buffer_apis[] = {
    {STR_INIT("torch.empty"), KEY_OUTPUT, {0}},
    {STR_INIT("torch.empty_like"), KEY_OUTPUT, {0}},
    {STR_INIT("torch.empty_strided"), KEY_OUTPUT, {0}},
    {STR_INIT("distributed.all_gather"), KEY_INPUT_ARGS, {0}},
    {STR_INIT("distributed.all_gather_into_tensor"), KEY_INPUT_ARGS, {0}},
    {STR_INIT("distributed._reduce_scatter_base"), KEY_INPUT_ARGS, {0}},
    {STR_INIT("distributed.reduce_scatter_tensor"), KEY_INPUT_ARGS, {0}},
    {STR_INIT("tensor.masked_fill_"), KEY_INPUT_ARGS, {0}},
    {STR_INIT("distributed.recv"), KEY_INPUT_ARGS, STR_INIT(".input.tensor")},
    {STR_INIT("distributed.reduce_scatter"), KEY_INPUT_ARGS, STR_INIT(".input.output")},
};

struct str overflow_name(enum overflow_level level)
{
    static const struct str names[] = {STR_INIT(""), STR_INIT("medium"), STR_INIT("high"), STR_INIT("critical")};

    return names[level];
}

static bool is_examined(const struct value *value)
{
    enum section section = value->place->section;

    return (section == SECTION_INPUT || section == SECTION_OUTPUT) && value->form->kind == VALUE_TENSOR &&
           !value->place->in_object && value->form->leaf->p2p.kind == PY_NONE;
}

static bool is_nonfinite(const struct value *value)
{
    for (enum statistic statistic = STAT_MAX; statistic <= STAT_MEAN; statistic++) {
        double number;

        if (pyval_loose_number(LEAF_STATISTIC(value, statistic), &number) && !isfinite(number))
            return true;
    }
    return false;
}

static enum overflow_level level_of(const struct call *call)
{
    bool bad[SECTION_COUNT] = {0};
    double largest[SECTION_COUNT] = {[SECTION_INPUT] = NAN, [SECTION_OUTPUT] = NAN}, norm;

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        enum section section = value->place->section;

        if (!is_examined(value))
            continue;
        bad[section] |= is_nonfinite(value);
        if (value->place->depth == 1 && str_equal(value->form->type_label, STR("torch.Tensor")) &&
            pyval_number(LEAF_STATISTIC(value, STAT_NORM), &norm))
            largest[section] = fmax(largest[section], norm); /* Which passes over NaN. */
    }
    if (bad[SECTION_OUTPUT])
        return bad[SECTION_INPUT] ? OVERFLOW_HIGH : OVERFLOW_CRITICAL;
    if (bad[SECTION_INPUT])
        return OVERFLOW_MEDIUM;
    double growth = largest[SECTION_OUTPUT] / (largest[SECTION_INPUT] == 0 ? 1 : largest[SECTION_INPUT]);
    return growth > sudden_growth ? OVERFLOW_HIGH : OVERFLOW_NONE;
}

static const struct buffer_api *find_buffer_api(struct str name)
{
    for (const struct buffer_api *api = buffer_apis; api < buffer_apis + ARRAY_LEN(buffer_apis); api++) {
        size_t len = api->name.len;

        if (name.len >= len && strncasecmp(name.data, api->name.data, len) == 0 &&
            (name.len == len || name.data[len] == '.'))
            return api;
    }
    return NULL;
}

static bool is_bad_beyond_buffer(const struct buffer_api *api, const struct call *call)
{
    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        const struct place *place = value->place;
        enum op_key key = place->key == KEY_INPUT ? KEY_INPUT_ARGS : place->key;
        bool counts = key == KEY_INPUT_KWARGS
                          ? api->buffer_keyword.len && !str_equal(place->suffix, api->buffer_keyword)
                          : key == api->key && place->index > 0;

        if (counts && place->depth == 1 && is_examined(value) && is_nonfinite(value))
            return true;
    }
    return false;
}

void graph_mark_overflow(struct tree *graph)
{
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->order[i];

        if (!node->is_dumped)
            continue;
        enum overflow_level level = level_of(node->call);
        const struct buffer_api *api = level ? find_buffer_api(node->call->label) : NULL;
        node->overflow = !api || is_bad_beyond_buffer(api, node->call) ? level : OVERFLOW_NONE;
    }
}
