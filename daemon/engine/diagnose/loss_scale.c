#include "engine/diagnose/loss_scale.h"

#include "engine/formats/msprobe/leaf.h"
#include "engine/measure/value_pair.h"

/* A smaller factor is more likely a mistake with the number of micro-batches. */
#define SCALE_LEAST 8.0
#define SCALE_SEEN_OCTAVES_LEAST 7

static bool has_float16(const struct dump *dump)
{
    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++)
        for (const struct value *value = call->values; value < call->values + call->value_count; value++)
            if (str_ends_with(value->form->dtype_label, STR(".float16")) ||
                str_equal(value->form->dtype_label, STR("Float16")))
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

        if (value->form->count == 1 && (!is_output || call_has(call, OP_MULTIPLIES)))
            pyval_number(LEAF_STATISTIC(value, STAT_MAX), &scale);
        if (is_output)
            break;
    }
    return scale >= SCALE_LEAST && isfinite(scale) && frexp(scale, &exponent) == 0.5 ? scale : 1;
}

/* A dump of modules alone starts its backward pass behind the loss, where only the first gradient's size tells. */
static double scale_seen(const struct trace *trace)
{
    const struct call_pair *call = trace->calls, *end = call + trace->call_count;

    while (call < end && (call->target->phase == PHASE_FORWARD || !call->value_count))
        call++;
    const struct value_pair *first =
        call < end && call_is_module(call->target) ? &trace->values[call->first_value] : NULL;
    if (!first || first->gap != GAP_MEASURED || first->content != CONTENT_FLOATS)
        return 1;
    double octaves = log2(value_top(first->target) / value_top(first->golden));
    return fabs(octaves) > SCALE_SEEN_OCTAVES_LEAST - 0.5 && fabs(octaves - round(octaves)) < 0.05
               ? exp2(round(octaves))
               : 1;
}

static bool is_near(double ratio, double scale)
{
    return ratio > scale / 2 && ratio < scale * 2;
}

static void unscale_argument(struct value_pair *value, double scale)
{
    double target, golden;

    if (pyval_number(LEAF_STATISTIC(value->target, 0), &target) &&
        pyval_number(LEAF_STATISTIC(value->golden, 0), &golden) &&
        (target == golden * scale || target * scale == golden))
        value->golden = NULL;
}

void trace_remove_loss_scale(struct trace *trace, struct arena *arena)
{
    double scale = scale_of(trace->target) / scale_of(trace->golden);

    if (scale == 1)
        scale = scale_seen(trace);
    if (scale == 1 || (!has_float16(trace->target) && !has_float16(trace->golden)))
        return;
    trace->loss_scale = scale;

    for (const struct call_pair *call = trace->calls; call < trace->calls + trace->call_count; call++) {
        for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++) {
            struct value_pair *value = &trace->values[i];
            double ratio = value->golden ? value_top(value->target) / value_top(value->golden) : NAN;

            if (value->content == CONTENT_OTHER && value->golden)
                unscale_argument(value, scale);
            if (value->content != CONTENT_FLOATS)
                continue;
            /* The scale also reaches the forward calls that apply it and take it out. */
            if (is_near(ratio, scale) ||
                (call->target->phase != PHASE_FORWARD && (value->target->form->count > 1 || !is_near(ratio, 1))))
                value_pair_measure_scaled(value, arena, value->target, value->golden, scale);
            else if (value->target->form->count == 1 && is_near(ratio, 1 / scale))
                value_pair_measure_scaled(value, arena, value->target, value->golden, 1 / scale);
        }
    }
}
