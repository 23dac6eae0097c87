#include "engine/graph/overflow.h"

#include "engine/infer/garbage.h"

#include <math.h>

static const double sudden_growth = 100;

struct str overflow_name(enum overflow_level level)
{
    static const struct str names[] = {STR_INIT(""), STR_INIT("medium"), STR_INIT("high"), STR_INIT("critical")};

    return names[level];
}

static bool is_examined(const struct value *value)
{
    enum section section = value->place->section;

    return (section == SECTION_INPUT || section == SECTION_OUTPUT) && value->form->kind == VALUE_TENSOR &&
           !value->place->in_object && !value->form->batch_role;
}

static bool is_nonfinite(const struct value *value)
{
    return value_finiteness(value) != ALL_FINITE || (value_has_statistic(value, STAT_MEAN) && !isfinite(value->mean));
}

static enum overflow_level level_of(const struct call *call, enum framework framework)
{
    bool bad[SECTION_COUNT] = {0};
    double largest[SECTION_COUNT] = {[SECTION_INPUT] = NAN, [SECTION_OUTPUT] = NAN};

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        enum section section = value->place->section;

        if (!is_examined(value))
            continue;
        bad[section] |= is_nonfinite(value);
        if (value->place->depth == 1 && framework == FRAMEWORK_PYTORCH)
            largest[section] = fmax(largest[section], value->norm); /* Which passes over NaN. */
    }
    if (bad[SECTION_OUTPUT])
        return bad[SECTION_INPUT] ? OVERFLOW_HIGH : OVERFLOW_CRITICAL;
    if (bad[SECTION_INPUT])
        return OVERFLOW_MEDIUM;
    double growth = largest[SECTION_OUTPUT] / (largest[SECTION_INPUT] == 0 ? 1 : largest[SECTION_INPUT]);
    return growth > sudden_growth ? OVERFLOW_HIGH : OVERFLOW_NONE;
}

/* What such a call overwrites means nothing, and a NaN that it receives is marked where it is used. */
static bool reads_nonfinite(const struct call *call)
{
    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        const struct place *place = value->place;
        bool is_overwritten = place->key == KEY_INPUT_KWARGS ? value_garbage(call, value) : place->index == 0;

        if (place->section == SECTION_INPUT && place->depth == 1 && !is_overwritten && is_examined(value) &&
            is_nonfinite(value))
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
        if (!(node->call->callee->listings & LISTED_OVERWRITES) || reads_nonfinite(node->call))
            node->overflow = level_of(node->call, node->source->dump->framework);
    }
}
