#include "engine/diagnose/loss_scale.h"

static bool has_float16(const struct dump *dump)
{
    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++)
        for (const struct value *value = call->values; value < call->values + call->value_count; value++)
            if (value->form->dtype == DTYPE_FLOAT16)
                return true;
    return false;
}

/* The backward pass starts from the scale, or from 1 with a multiplication by the scale. */
static double scale_of(const struct dump *dump)
{
    const struct call *call = dump->calls, *end = dump->calls + dump->call_count;
    double scale = 1;
    int exponent;

    while (call < end && call->phase != PHASE_BACKWARD)
        call++;
    for (size_t i = 0; call < end && i < call->value_count; i++) {
        const struct value *value = &call->values[i];
        bool is_output = value->place->section == SECTION_OUTPUT;

        if (value->form->count == 1 && value_has_extremes(value) && (!is_output || call_has(call, OP_MULTIPLIES)))
            scale = value->max;
        if (is_output)
            break;
    }
    return scale >= method.loss_scale_least && isfinite(scale) && frexp(scale, &exponent) == 0.5 ? scale : 1;
}

/* A dump of modules alone starts its backward pass behind the loss, where only the first gradient's size tells. */
static double scale_seen(const struct trace *trace)
{
    const struct call_pair *pair = trace->calls, *end = pair + trace->call_count;

    while (pair < end && (pair->target->phase == PHASE_FORWARD || !pair->value_count))
        pair++;
    const struct value_pair *first = pair < end && call_is_module(pair->target) ? call_values(trace, pair) : NULL;
    if (!first || first->gap != GAP_MEASURED || first->content != CONTENT_FLOATS)
        return 1;
    double octaves = log2(value_top(first->target) / value_top(first->golden)), whole = round(octaves);
    return fabs(whole) >= method.loss_scale_octaves && fabs(octaves - whole) < method.loss_scale_slack ? exp2(whole)
                                                                                                       : 1;
}

static bool is_near(double ratio, double scale)
{
    return ratio > scale / 2 && ratio < scale * 2;
}

static void unscale(struct value_pair *value, struct arena *arena, enum phase phase, double scale)
{
    const struct value *t = value->target, *g = value->golden;
    double ratio = g ? value_top(t) / value_top(g) : NAN;

    /* An argument that is the scale itself is no difference. */
    if (value->content == CONTENT_OTHER && g &&
        (t->form->scalar.number == g->form->scalar.number * scale ||
         t->form->scalar.number * scale == g->form->scalar.number))
        value->golden = NULL;
    if (value->content != CONTENT_FLOATS)
        return;
    /* The scale also reaches the forward calls that apply it and take it out. */
    if (is_near(ratio, scale) || (phase != PHASE_FORWARD && (t->form->count > 1 || !is_near(ratio, 1))))
        value_pair_measure_scaled(value, arena, t, g, scale);
    else if (t->form->count == 1 && is_near(ratio, 1 / scale))
        value_pair_measure_scaled(value, arena, t, g, 1 / scale);
}

void trace_remove_loss_scale(struct trace *trace, struct arena *arena)
{
    double scale = scale_of(trace->target) / scale_of(trace->golden);

    if (scale == 1)
        scale = scale_seen(trace);
    if (scale == 1 || (!has_float16(trace->target) && !has_float16(trace->golden)))
        return;
    trace->loss_scale = scale;
    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++)
        for (uint32_t i = 0; i < pair->value_count; i++)
            unscale(&trace->values[pair->first_value + i], arena, pair->target->phase, scale);
}
