#include "engine/diagnose/gain.h"

static struct magnitudes magnitudes_of(const struct value_pair *value)
{
    if (!value)
        return (struct magnitudes){0};
    const struct value *side = value_reference(value);
    struct shape shape = side->form->shape;

    return (struct magnitudes){.count = (double)MAX(side->form->count, 1),
                               .first_size = shape.dims ? (double)shape.sizes[0] : 1,
                               .last_size = shape.dims ? (double)shape.sizes[shape.dims - 1] : 1,
                               .rms = value->is_mask ? 0 : value_rms(side),
                               .mean = side->mean,
                               .max = side->max,
                               .min = side->min,
                               .has_mask_values = value_is_mask(side)};
}

static double leading_scalar(const struct call *call)
{
    for (size_t i = 0; i < MIN(call->value_count, 3); i++) {
        const struct form *form = call->values[i].form;

        if (form->kind == VALUE_SCALAR && (form->scalar.kind == SCALAR_FLOAT || form->scalar.kind == SCALAR_INTEGER))
            return form->scalar.number;
    }
    return NAN;
}

/* `first` counts the tensors of floats that come before x. */
static struct gain_facts facts_of(const struct flow *flow, const struct call_pair *pair, size_t first,
                                  const struct value_pair *operand, const struct value_pair *result)
{
    const struct value_pair *x = call_floats(flow->trace, pair, false, first);
    const struct value_pair *y = call_floats(flow->trace, pair, false, first + 1);

    return (struct gain_facts){.op = flow_op(flow, pair - flow->trace->calls),
                               .is_reversed = pair->target->callee->is_reversed,
                               .scalar = leading_scalar(pair->target),
                               .x = magnitudes_of(x),
                               .y = magnitudes_of(y),
                               .result = magnitudes_of(result),
                               .operand = !operand       ? OF_UNKNOWN
                                          : operand == x ? OF_X
                                          : operand == y ? OF_Y
                                                         : OF_OTHER};
}

static struct gain backward_gain(struct gain_facts facts, const struct value_pair *incoming,
                                 const struct value_pair *gradient)
{
    facts.is_backward = true;
    facts.incoming = magnitudes_of(incoming);
    facts.gradient = magnitudes_of(gradient);
    return op_gain(&facts);
}

struct gain gain_forward(const struct flow *flow, const struct call_pair *pair, const struct value_pair *output)
{
    const struct op *op = flow_op(flow, pair - flow->trace->calls);
    const struct trace *trace = flow->trace;

    if (!op->gain || output->is_mask)
        return GAIN_NONE;
    if (op_has(op, OP_GRADIENT)) {
        struct gain_facts facts = facts_of(flow, pair, 1, NULL, call_floats(trace, pair, false, 1));
        uint32_t position = output->target->place->index;

        facts.operand = position == 0 ? OF_X : position == 1 ? OF_Y : OF_OTHER;
        return backward_gain(facts, call_floats(trace, pair, false, 0), output);
    }
    struct gain_facts facts = facts_of(flow, pair, op->first_factor, NULL, output);
    return op_gain(&facts);
}

struct gain gain_backward(const struct flow *flow, const struct call_pair *forward, const struct value_pair *operand,
                          const struct value_pair *incoming, const struct value_pair *gradient)
{
    const struct value_pair *result = call_floats(flow->trace, forward, true, 0);

    return backward_gain(
        facts_of(flow, forward, flow_op(flow, forward - flow->trace->calls)->first_factor, operand, result), incoming,
        gradient);
}
