#include "engine/diagnose/weight_drift.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/median.h"
#include "engine/diagnose/noise.h"

/* Of these, the median matrix's is used. */
enum figure { FIGURE_TOP, FIGURE_ERROR, FIGURE_DISTANCE, FIGURE_MOVED, FIGURE_ROUNDED, FIGURE_COUNT };

struct weight {
    const struct value_pair *value;
    float tolerance; /* What a conversion of its dtype may change an element by. */
    float excess;    /* Its change over that. */
    double figures[FIGURE_COUNT];
};

typedef VECTOR(struct weight) weight_list;

/* Each class is better evidence of what an optimizer steps than the one before. */
enum weight_class { NO_WEIGHT, NEEDS_GRADIENT, PARAMETER, TRAINED_PARAMETER };

/* A module lists a weight in its own dtype, where a call may take a cast of it. Without modules, a weight is what a
 * layer takes beside its input, if it needs a gradient and no call made it. */
static enum weight_class class_of(const struct flow *flow, uint32_t index)
{
    const struct value_pair *value = &flow->trace->values[index];
    const struct place *place = value->target->place;
    const struct op *op = flow_op(flow, flow->links[index].call);
    bool is_trained = value->target->form->requires_grad == GRAD_TRUE;

    if (value->content != CONTENT_FLOATS || value->gap != GAP_MEASURED || !value_has_extremes(value->target))
        return NO_WEIGHT;
    if (place->section == SECTION_PARAMETERS)
        return is_trained ? TRAINED_PARAMETER : PARAMETER;
    bool is_taken = place->section == SECTION_INPUT && (place->key != KEY_INPUT_ARGS || place->index > 0) &&
                    op_has(op, OP_TAKES_WEIGHT) && (op_has(op, OP_CONVOLVES) || value->target->form->shape.dims <= 2);
    return is_trained && is_taken && flow->links[index].source == NO_INDEX ? NEEDS_GRADIENT : NO_WEIGHT;
}

static bool fits_half_precision(const struct value *value)
{
    int exponent;
    double max = ldexp(frexp(value->max, &exponent), 11), min = ldexp(frexp(value->min, &exponent), 11);

    return max == floor(max) && min == floor(min);
}

/* `coarsest` is the roundoff of the weights before it. In a model of 16 bits, some weights are cast back up, as
 * adapters are. */
static struct weight weight_of(const struct value_pair *value, float coarsest)
{
    const struct value *t = value->target, *g = value->golden;
    float roundoff = MAX(shared_roundoff(value), fits_half_precision(t) != fits_half_precision(g) ? coarsest : 0);
    struct weight weight = {value,
                            (float)(value_pair_top(value) * roundoff),
                            noise_assess_conversion(roundoff, value).excess,
                            {[FIGURE_TOP] = value_top(g), [FIGURE_ERROR] = value->error}};

    /* Independent changes of the elements move a mean by their size over the root of their count. */
    weight.figures[FIGURE_DISTANCE] =
        fabs(t->mean - g->mean) / (fabs(g->mean) + value_rms(g) / sqrt((double)g->form->count));
    weight.figures[FIGURE_MOVED] =
        weight.excess > 1 && weight.excess * weight.tolerance > method.roundoff_after_updates * value_top(g);
    /* One run's float32 weight has been through a coarser dtype, which no update does. */
    weight.figures[FIGURE_ROUNDED] =
        roundoff < method.roundoff_coarse && fits_half_precision(t) != fits_half_precision(g);
    return weight;
}

/* Those of the best class that the dump has before its first backward call. */
static weight_list list_weights(const struct flow *flow)
{
    const struct trace *trace = flow->trace;
    enum weight_class best = NEEDS_GRADIENT;
    weight_list weights = {0};
    float coarsest = 0;

    for (uint32_t i = 0; i < trace->value_count && trace->calls[flow->links[i].call].target->phase != PHASE_BACKWARD;
         i++) {
        enum weight_class own = class_of(flow, i);

        if (own < best)
            continue;
        weights.count = own > best ? 0 : weights.count;
        best = own;
        coarsest = MAX(own > NEEDS_GRADIENT ? shared_roundoff(&trace->values[i]) : 0, coarsest);
        VECTOR_PUSH(weights, weight_of(&trace->values[i], coarsest));
    }
    return weights;
}

/* Rounding hides a small change in a large weight, so only the weights that could show it count. */
static bool most_weights_moved(const weight_list *weights, float *room)
{
    size_t moved = 0, able = 0;

    for (const struct weight *weight = weights->items; weight && weight < weights->items + weights->count; weight++)
        if (weight->excess > 1)
            room[moved++] = weight->excess * weight->tolerance;
    if (moved < 2)
        return false;
    float change = median_of(room, moved);
    for (const struct weight *weight = weights->items; weight && weight < weights->items + weights->count; weight++)
        able += weight->excess > 1 || (weight->tolerance > 0 && weight->tolerance < change / 2);
    return 2 * moved > able;
}

/* What the weights that differ by more than a conversion are, where they are a minority. */
enum few_moved {
    FEW_FAULTY,  /* Or there are none. */
    FEW_UNCLEAR, /* An update or two would explain them, and so would a small fault. */
    FEW_HARMLESS,
};

static enum few_moved classify_few(const weight_list *weights, double matrix_top)
{
    size_t moved = 0, slight = 0, expected = 0, harmless = 0;

    for (const struct weight *weight = weights->items; weight && weight < weights->items + weights->count; weight++) {
        const struct value *t = weight->value->target, *g = weight->value->golden;
        double change = weight->excess * weight->tolerance / matrix_top;

        moved += weight->excess > 1;
        if (!(weight->excess > 1 && change < method.drift_per_update))
            continue;
        /* A bias whose true gradient is zero, as in an attention's key, is stepped by rounding alone. */
        bool is_bias = MAX(t->min, g->min) < 0 && MIN(t->max, g->max) > 0 && t->form->shape.dims < 2;
        bool is_harmless = change < method.roundoff_after_updates ||
                           (is_bias && value_pair_top(weight->value) / matrix_top < method.drift_per_update);
        slight++;
        harmless += is_harmless;
        expected += is_harmless || is_bias || weight->excess < method.one_step_excess;
    }
    if (moved == harmless)
        return moved ? FEW_HARMLESS : FEW_FAULTY;
    bool are_many = slight >= 3 && (double)slight / (double)weights->count >= method.moved_share;
    return moved == expected || are_many ? FEW_UNCLEAR : FEW_FAULTY;
}

/* Vectors often start as constants, so they count only where there is no matrix. */
static float median_matrix(const weight_list *weights, enum figure figure, float *room)
{
    size_t count = 0;

    for (int any = 0; any < 2 && !count; any++)
        for (const struct weight *weight = weights->items; weight && weight < weights->items + weights->count; weight++)
            if ((any || weight->value->target->form->shape.dims >= 2) && isfinite(weight->figures[figure]))
                room[count++] = (float)weight->figures[figure];
    return count ? median_of(room, count) : 0;
}

struct weight_drift weight_drift_measure(const struct flow *flow, bool follows_a_step, bool has_backward)
{
    weight_list weights = list_weights(flow);
    bool follows_training = follows_a_step && has_backward;
    float median[FIGURE_COUNT];

    if (!weights.items)
        return (struct weight_drift){.is_updated = follows_training};
    float *room = xcalloc(weights.count, sizeof *room);
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
        median[figure] = median_matrix(&weights, figure, room);
    bool most_moved = most_weights_moved(&weights, room);
    enum few_moved few = most_moved ? FEW_FAULTY : classify_few(&weights, median[FIGURE_TOP]);
    bool is_unrelated = median[FIGURE_ERROR] > method.unrelated_error ||
                        median[FIGURE_DISTANCE] > method.unrelated_distance || median[FIGURE_ROUNDED] > 0;
    free(room);
    free(weights.items);
    return (struct weight_drift){
        .is_updated = follows_training || (most_moved && !is_unrelated) || few != FEW_FAULTY,
        .starts_moved = !follows_a_step && (most_moved || few != FEW_FAULTY),
        .starts_apart = !follows_a_step && (few == FEW_UNCLEAR || (most_moved && median[FIGURE_MOVED] > 0)),
        .typical = median[FIGURE_ERROR],
    };
}
