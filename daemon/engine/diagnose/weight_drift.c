#include "engine/diagnose/weight_drift.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/median.h"
#include "engine/diagnose/noise.h"
#include "engine/formats/msprobe/leaf.h"

/* Matrices that are further apart than this, by their statistics or by the distance that their means imply, do not
 * come from one checkpoint. */
#define UNRELATED_ERROR 0.05
#define UNRELATED_DISTANCE 0.25
/* An update that is smaller than the dtype's step still moves an element by one step, now and then. */
#define EXCESS_OF_ONE_STEP 2

struct weight {
    const struct value_pair *value;
    float tolerance; /* What a conversion of its dtype may change an element by. */
    float excess;    /* Its change over that. */
};

typedef VECTOR(struct weight) weight_list;

/* Each class is better evidence of what an optimizer steps than the one before. */
enum weight_class { NO_WEIGHT, NEEDS_GRADIENT, PARAMETER, TRAINED_PARAMETER };

/* Without modules, a weight is what a layer takes beside its input, if it needs a gradient and no call made it. */
static bool looks_like_weight(const struct flow *flow, uint32_t index)
{
    const struct value *value = flow->trace->values[index].target;
    const struct op *op = flow_op(flow, flow->links[index].call);

    return flow->links[index].source == NO_INDEX && value->place->section == SECTION_INPUT &&
           (value->place->key != KEY_INPUT_ARGS || value->place->index > 0) && op_has(op, OP_TAKES_WEIGHT) &&
           (op_has(op, OP_CONVOLVES) || value->form->shape.dims <= 2);
}

/* A module lists a weight in its own dtype, where a call may take a cast of it. */
static enum weight_class class_of(const struct flow *flow, uint32_t index)
{
    const struct value_pair *value = &flow->trace->values[index];
    bool is_trained = value->target->form->requires_grad == GRAD_TRUE;

    if (value->content != CONTENT_FLOATS || value->gap != GAP_MEASURED || !value_has_extremes(value->target))
        return NO_WEIGHT;
    if (value->target->place->section == SECTION_PARAMETERS)
        return is_trained ? TRAINED_PARAMETER : PARAMETER;
    return is_trained && looks_like_weight(flow, index) ? NEEDS_GRADIENT : NO_WEIGHT;
}

/* Those of the best class that the dump has before its first backward call. */
static weight_list list_weights(const struct flow *flow)
{
    const struct trace *trace = flow->trace;
    enum weight_class best = NEEDS_GRADIENT;
    weight_list weights = {0};

    for (uint32_t i = 0; i < trace->value_count && trace->calls[flow->links[i].call].target->phase != PHASE_BACKWARD;
         i++) {
        const struct value_pair *value = &trace->values[i];
        enum weight_class own = class_of(flow, i);

        if (own < best)
            continue;
        weights.count = own > best ? 0 : weights.count;
        best = own;
        struct background background = {0};
        background_see_dtypes(&background, value);
        struct assessment conversion = noise_assess_conversion(&background, value);
        double top = value_pair_top(value);
        VECTOR_PUSH(weights, (struct weight){value, (float)(top * background.roundoff), conversion.excess});
    }
    return weights;
}

/* Rounding hides a small change in a large weight, so only the weights that could show it have a say. */
static bool most_weights_moved(const weight_list *weights, float *room)
{
    size_t moved = 0, able = 0;

    for (const struct weight *weight = weights->items; weight < weights->items + weights->count; weight++)
        if (weight->excess > 1)
            room[moved++] = weight->excess * weight->tolerance;
    if (moved < 2)
        return false;
    float change = median_of(room, moved);
    for (const struct weight *weight = weights->items; weight < weights->items + weights->count; weight++)
        able += weight->excess > 1 || (weight->tolerance > 0 && weight->tolerance < change / 2);
    return 2 * moved > able;
}

/* What the weights that differ by more than a conversion are, where they are a minority. */
enum few_moved {
    FEW_FAULTY,   /* Or there are none. */
    FEW_DOUBTFUL, /* An update or two would explain them, and so would a small fault. */
    FEW_HARMLESS,
};

static bool has_both_signs(const struct value_pair *value)
{
    return MAX(value->target->min, value->golden->min) < 0 && MIN(value->target->max, value->golden->max) > 0;
}

static enum few_moved classify_few(const weight_list *weights, double matrix_top)
{
    size_t moved = 0, slight = 0, expected = 0, harmless = 0;

    for (const struct weight *weight = weights->items; weight < weights->items + weights->count; weight++) {
        const struct value_pair *value = weight->value;
        double change = weight->excess * weight->tolerance / matrix_top;
        double size = value_pair_top(value) / matrix_top;

        moved += weight->excess > 1;
        if (!(weight->excess > 1 && change < DRIFT_PER_UPDATE))
            continue;
        /* A bias whose true gradient is zero, as before a norm or in an attention's key, is stepped by rounding alone.
         */
        bool is_bias = has_both_signs(value) && !(value->target->form->shape.dims >= 2);
        bool is_harmless = change < ROUNDOFF_AFTER_UPDATES || (is_bias && size < DRIFT_PER_UPDATE);
        slight++;
        harmless += is_harmless;
        expected += is_harmless || is_bias || weight->excess < EXCESS_OF_ONE_STEP;
    }
    if (moved == harmless)
        return moved ? FEW_HARMLESS : FEW_FAULTY;
    return moved == expected || (slight >= 3 && 10 * slight >= weights->count) ? FEW_DOUBTFUL : FEW_FAULTY;
}

static bool fits_half_precision(double number)
{
    int exponent;
    double significand = ldexp(frexp(number, &exponent), 11);

    return significand == floor(significand);
}

/* One run's float32 weight has been through a coarser dtype, which no update does. */
static bool was_rounded(const struct value_pair *value)
{
    const struct value *t = value->target, *g = value->golden;

    return MAX(value_roundoff(t), value_roundoff(g)) < 0x1p-12F &&
           (fits_half_precision(t->max) && fits_half_precision(t->min)) !=
               (fits_half_precision(g->max) && fits_half_precision(g->min));
}

enum matrix_figure { FIGURE_TOP, FIGURE_ERROR, FIGURE_DISTANCE, FIGURE_MOVED, FIGURE_ROUNDED };

static double figure_of(const struct weight *weight, enum matrix_figure figure)
{
    const struct value_pair *value = weight->value;
    const struct value *t = value->target, *g = value->golden;

    switch (figure) {
    case FIGURE_TOP:
        return value_top(g);
    case FIGURE_ERROR:
        return value->error;
    case FIGURE_DISTANCE: /* Independent changes of the elements move a mean by their size over the root of their count.
                           */
        return fabs(t->mean - g->mean) / (fabs(g->mean) + value_rms(g) / sqrt((double)g->form->count));
    case FIGURE_MOVED:
        return weight->excess > 1 && weight->excess * weight->tolerance > ROUNDOFF_AFTER_UPDATES * value_top(g);
    default:
        return was_rounded(value);
    }
}

/* Vectors often start as constants, so they count only where there is no matrix. 0 without weights. */
static float median_matrix(const weight_list *weights, enum matrix_figure figure, float *room)
{
    size_t count = 0;

    for (int any = 0; any < 2 && !count; any++)
        for (const struct weight *weight = weights->items; weight < weights->items + weights->count; weight++)
            if ((any || (weight->value->target->form->shape.dims >= 2)) && isfinite(figure_of(weight, figure)))
                room[count++] = (float)figure_of(weight, figure);
    return count ? median_of(room, count) : 0;
}

static bool has_backward_pass(const struct trace *trace)
{
    for (uint32_t i = 0; i < trace->call_count; i++)
        if (trace->calls[i].target->phase == PHASE_BACKWARD || trace->calls[i].target->phase == PHASE_GRADIENTS)
            return true;
    return false;
}

struct weight_drift weight_drift_measure(const struct flow *flow, bool follows_a_step)
{
    weight_list weights = list_weights(flow);
    bool follows_training = follows_a_step && has_backward_pass(flow->trace);

    if (!weights.count) {
        free(weights.items);
        return (struct weight_drift){.is_updated = follows_training};
    }
    float *room = xcalloc(weights.count, sizeof *room);
    bool most_moved = most_weights_moved(&weights, room);
    float typical = median_matrix(&weights, FIGURE_ERROR, room);
    enum few_moved few = most_moved ? FEW_FAULTY : classify_few(&weights, median_matrix(&weights, FIGURE_TOP, room));
    bool is_unrelated = typical > UNRELATED_ERROR ||
                        median_matrix(&weights, FIGURE_DISTANCE, room) > UNRELATED_DISTANCE ||
                        median_matrix(&weights, FIGURE_ROUNDED, room) > 0;
    struct weight_drift drift = {
        .is_updated = follows_training || (most_moved && !is_unrelated) || few != FEW_FAULTY,
        .starts_moved = !follows_a_step && (most_moved || few != FEW_FAULTY),
        .starts_apart =
            !follows_a_step && (few == FEW_DOUBTFUL || (most_moved && median_matrix(&weights, FIGURE_MOVED, room) > 0)),
        .typical = typical,
    };

    free(room);
    free(weights.items);
    return drift;
}
