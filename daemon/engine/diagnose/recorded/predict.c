/* The noise that a tensor's sources and its op leave in a healthy run. */
#include "engine/diagnose/recorded/edges.h"

#include "engine/diagnose/inherited.h"

struct gain tensor_gain(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    const struct call *call = tensor_maker(rank, tensor);
    const struct value *operands[GAIN_OPERANDS] = {0};
    uint32_t position = 0;

    if (!call || !call->callee->op->gain || !tensor_is_measured(tensor) || value_is_mask(&tensor->value))
        return GAIN_NONE;
    for (size_t i = 0, count = 0; i < tensor->source_count && count < ARRAY_LEN(operands); i++)
        if (tensor_has_floats(tensor_source(rank, tensor, i)) && tensor_is_measured(tensor_source(rank, tensor, i)))
            operands[count++] = &tensor_source(rank, tensor, i)->value;
    for (size_t i = call->value_count; call_has(call, OP_GRADIENT) && i-- > 0;)
        position = value_tensor(&call->values[i]) == tensor ? call->values[i].place->index : position;
    return gain_of_call(call, operands, &tensor->value, position);
}

struct recorded_cause *causes_join(struct recorded_cause *a, struct recorded_cause *b)
{
    if (!a || !b)
        return a ? a : b;
    a = cause_first(a);
    b = cause_first(b);
    if (a != b) {
        b->joined = a;
        a->has_effect |= b->has_effect;
        a->is_pick |= b->is_pick;
        a->vanishes |= b->vanishes;
        a->fades |= b->fades;
    }
    return a;
}

void state_inherit(struct tensor_state *state, const struct tensor_state *source, float weight)
{
    state->noise = MAX(state->noise, weight * source->noise);
    state->peak = MAX(state->peak, weight * source->peak);
    state->flip_noise = MAX(state->flip_noise, weight * source->flip_noise);
    state->carried = MAX(state->carried, MIN(weight, 1) * source->carried);
    state->flip_share = MAX(state->flip_share, source->flip_share);
    state->is_picked |= source->is_picked;
    state->cause = causes_join(state->cause, source->cause);
    if (lead_is_live(source->lead) && (!state->lead || source->lead->order < state->lead->order))
        state->lead = source->lead;
}

/* A term that is small beside the sum brings little of its error, and terms that cancel bring more. */
static float weight_of(const struct call *call, const struct recorded_tensor *tensor,
                       const struct recorded_tensor *source, size_t ordinal)
{
    const struct op *op = call ? call->callee->op : &op_module;
    bool is_factor = ordinal >= op->first_factor && ordinal < op->first_factor + 2;
    double ratio = value_rms(&source->value) / value_rms(&tensor->value);

    if (!tensor_has_floats(source) || !tensor_is_measured(source) || value_is_mask(&tensor->value) ||
        !(ratio < INFINITY))
        return 1;
    if (value_is_mask(&source->value))
        return op_has(op, OP_ADDS) ? 0 : 1;
    if (op_has(op, OP_ADDS))
        return (float)(ratio *
                       fmin(1, sqrt((double)source->value.form->count / (double)tensor->value.form->count) +
                                   (source->value.form->shape.dims != tensor->value.form->shape.dims)) *
                       (ordinal ? fmin(fabs(call_leading_scalar(call)), 1) : 1));
    if (op_has(op, OP_GRADIENT))
        return ordinal < 2 || source->value.form->shape.dims > 1 ? 1 : 0;
    if (op_has(op, OP_TAKES_WEIGHT) && !is_factor)
        return (float)fmin(ratio, 1);
    if (!op->gain && op != &op_unknown && tensor->source_count > 1 && source->value.form->count > 1)
        return (float)fmin(2 * source->value.norm / tensor->value.norm, 1);
    return 1;
}

static void add_rounding(const struct recorded_step *step, struct tensor_state *state,
                         const struct recorded_tensor *tensor)
{
    float underflow = tensor->value.form->dtype == DTYPE_FLOAT16 && tensor->value.norm > 0
                          ? (float)(0x1p-25 / value_rms(&tensor->value))
                          : 0;
    /* One op in a coarse dtype among fine ones is a fault. Quantised tensors are as coarse as they are meant to be. */
    float own = value_roundoff(&tensor->value) > method.roundoff_most ? value_roundoff(&tensor->value) : step->roundoff;

    state->noise = hypotf(state->noise, MAX(own / 2, underflow));
}

static void apply_gain(struct tensor_state *state, const struct recorded_rank *rank,
                       const struct recorded_tensor *tensor)
{
    const struct call *call = tensor_maker(rank, tensor);
    struct gain gain = call_has(call, OP_ADDS) ? GAIN_NONE : tensor_gain(rank, tensor);
    struct shape shape = tensor->value.form->shape;

    if (rank->recording->calls[tensor->call].is_opaque)
        gain.factor = method.gain_hidden;
    if (gain.factor > method.gain_allowed) {
        state->noise = (float)fmin(state->noise * gain.factor, method.gain_most);
        state->peak = (float)fmin(state->peak * gain.factor, method.gain_most);
        state->flip_noise = (float)fmin(state->flip_noise * gain.factor, method.gain_most);
    }
    if (gain.jumps && tensor_has_floats(tensor)) {
        float width = shape.dims ? (float)shape.sizes[shape.dims - 1] : 1;

        state->flip_share = MAX(state->flip_share, MIN(state->noise * width, method.flip_share_most));
        state->noise =
            state->noise * width > method.flip_share_most ? MAX(state->noise, sqrtf(state->noise)) : state->noise;
    }
    if (gain.sums_coarsely && value_roundoff(&tensor->value) > method.roundoff_coarse)
        state->noise = MAX(state->noise, value_roundoff(&tensor->value) *
                                             (float)fmin(sqrt(gain.terms), method.coarse_terms_root) / 2);
    /* On a CPU, a normalisation's backward pass keeps one running sum over all tokens in 16 bits. It stalls
     * after 1 / roundoff terms, so the true sum may be that many times larger. */
    if (gain.sums_coarsely && value_roundoff(&tensor->value) > method.roundoff_coarse &&
        call->callee->op->gain == gain_of_normalisation &&
        str_equal(recording_setting(rank->recording, STR("device")), STR("cpu")))
        state->noise =
            MAX(state->noise, (float)((value_roundoff(&tensor->value) * gain.terms - 1) / method.margin_exact));
}

/* Integers are exact, unless they were picked by floats. */
static void predict_integers(struct tensor_state *state, const struct recorded_rank *rank,
                             const struct recorded_tensor *tensor)
{
    const struct call *call = tensor_maker(rank, tensor);

    if (call && state->noise > 0 && !call_has(call, OP_EXACT) && !call->callee->is_distributed) {
        state->flip_share = MAX(state->flip_share, MIN(method.flips_per_noise * state->noise, method.flip_share_most));
        state->is_picked = rank->recording->calls[tensor->call].parent == NO_INDEX;
    }
    state->noise = state->peak = state->flip_noise = 0;
}

void tensor_predict(const struct recorded_step *step, struct recorded_rank *rank, const struct recorded_tensor *tensor,
                    const struct tensor_state *recent)
{
    struct tensor_state *state = state_of(rank, tensor);
    const struct call *call = tensor_maker(rank, tensor);

    for (size_t i = 0, ordinal = 0; i < tensor->source_count; i++) {
        const struct recorded_tensor *source = tensor_source(rank, tensor, i);

        if (!source->is_unseen || tensor_is_measured(source) || tensor->source_count == 1)
            state_inherit(state, state_of(rank, source),
                          tensor->is_like ? 1 : weight_of(call, tensor, source, ordinal));
        ordinal += tensor_has_floats(source);
    }
    if (!call && !tensor->source_count && state->borders && step->sides->count > 1) /* It may have been received. */
        state->noise = (float)method.gain_hidden * step->roundoff;
    if (call && rank->recording->calls[tensor->call].is_opaque &&
        tensor_has_floats(tensor)) /* It reads weights unseen. */
        state->noise = MAX(state->noise, step->weight_noise);
    if (tensor->is_unseen) {
        state_inherit(state, recent, (float)(method.gain_allowed * method.gain_allowed));
        state->lead = NULL;
    }
    if (!tensor_has_floats(tensor)) {
        predict_integers(state, rank, tensor);
    } else if (!tensor->is_like) {
        if (call)
            apply_gain(state, rank, tensor);
        if (!call || !call_only_moves(call) || value_roundoff(&tensor->value) > method.roundoff_coarse)
            add_rounding(step, state, tensor);
    }
}
