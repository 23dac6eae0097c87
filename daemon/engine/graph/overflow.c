#include "engine/graph/overflow.h"

static const double sudden_growth = 100;

static bool is_examined(const struct value *value)
{
    enum section section = value->place->section;

    return (section == SECTION_INPUT || section == SECTION_OUTPUT) && value->form->kind == VALUE_TENSOR &&
           !value->place->in_object && !value->form->batch_role;
}

/* msprobe's graphs look at the mean too. */
static bool is_nonfinite(const struct value *value)
{
    return value_finiteness(value) != ALL_FINITE || (value_has_statistic(value, STAT_MEAN) && !isfinite(value->mean));
}

static enum overflow_level level_of(const struct call *call)
{
    bool bad[SECTION_COUNT] = {0};
    double largest[SECTION_COUNT] = {[SECTION_INPUT] = NAN, [SECTION_OUTPUT] = NAN};

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        enum section section = value->place->section;

        if (!is_examined(value))
            continue;
        bad[section] |= is_nonfinite(value);
        if (value->place->depth == 1 && value->form->is_torch_tensor)
            largest[section] = fmax(largest[section], value->norm); /* Which passes over NaN. */
    }
    if (bad[SECTION_OUTPUT])
        return bad[SECTION_INPUT] ? OVERFLOW_HIGH : OVERFLOW_CRITICAL;
    if (bad[SECTION_INPUT])
        return OVERFLOW_MEDIUM;
    double growth = largest[SECTION_OUTPUT] / (largest[SECTION_INPUT] == 0 ? 1 : largest[SECTION_INPUT]);
    return growth > sudden_growth ? OVERFLOW_HIGH : OVERFLOW_NONE;
}

/* Garbage in the first output of a call that returns uninitialised memory means nothing. In any other that handles such
 * memory, only the inputs after the first count. */
static bool is_bad_beyond_buffer(const struct call *call)
{
    enum section section = call_has(call, OP_UNINITIALISED) ? SECTION_OUTPUT : SECTION_INPUT;

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        const struct place *place = value->place;
        bool counts = place->key == KEY_INPUT_KWARGS ? call->callee->listings & LISTED_NAMED_BUFFER &&
                                                           !value_is_argument(value, call->callee->op->unread)
                                                     : place->section == section && place->index > 0;

        if (counts && place->depth == 1 && is_examined(value) && is_nonfinite(value))
            return true;
    }
    return false;
}

void graph_mark_overflow(struct tree *graph)
{
    for (size_t i = 0; i < graph->count; i++) {
        const struct call *call = graph->order[i]->call;

        if (!(call->callee->listings & (LISTED_BUFFER | LISTED_NAMED_BUFFER)) || is_bad_beyond_buffer(call))
            graph->order[i]->overflow = level_of(call);
    }
}
