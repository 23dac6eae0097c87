#include "engine/diagnose/ends.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/median.h"
#include "engine/measure/value_pair.h"

/* By the coarsest dtype of either run. Healthy runs are mostly ten times closer. */
#define LIMIT_32_BITS 0.01F
#define LIMIT_16_BITS 0.05F
#define LIMIT_8_BITS 0.25F

typedef VECTOR(float) error_list;

/* Minus infinity beside finite numbers is a mask, but a weight, a gradient or a loss is none. */
static bool is_bad(const struct value *profile, bool may_be_mask)
{
    return value_is_nonfinite(profile) ||
           (value_has_extremes(profile) && profile->min == -INFINITY && (!may_be_mask || profile->form->count == 1));
}

static void check_finite(struct ends *ends, const struct call_pair *call, const struct value_pair *value,
                         bool may_be_mask)
{
    if (!value || value->content != CONTENT_FLOATS || !is_bad(value->target, may_be_mask))
        return;
    if (!value->golden || !value_has_extremes(value->golden))
        ends->nonfinite_uncompared = ends->nonfinite_uncompared ? ends->nonfinite_uncompared : call->target;
    else if (is_bad(value->golden, may_be_mask))
        ends->nonfinite_in_both = ends->nonfinite_in_both ? ends->nonfinite_in_both : call->target;
}

static void check_result(struct ends *ends, const struct trace *trace, const struct call_pair *call)
{
    if (call)
        check_finite(ends, call, call_floats(trace, call, true, 0), call->target->phase == PHASE_FORWARD);
}

/* Each micro-batch's backward pass starts from a single number. */
static bool starts_backward_pass(const struct trace *trace, const struct call_pair *call, bool has_turned)
{
    return call->target->phase == PHASE_BACKWARD &&
           (!has_turned || (call->value_count && trace->values[call->first_value].target->form->count == 1));
}

static float median_error(error_list errors)
{
    return errors.count ? median_of(errors.items, errors.count) : -1;
}

static void check_weights_and_gradients(struct ends *ends, const struct trace *trace, const struct call_pair *call,
                                        float *roundoff)
{
    for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++) {
        const struct value_pair *value = &trace->values[i];

        *roundoff = MAX(*roundoff, value_pair_roundoff(value));
        if (call->target->phase == PHASE_GRADIENTS || value->target->place->section == SECTION_PARAMETERS)
            check_finite(ends, call, value,
                         value->target->form->requires_grad == GRAD_FALSE && call->target->phase != PHASE_GRADIENTS);
    }
}

static bool gives_one_number(const struct trace *trace, const struct call_pair *call)
{
    const struct value_pair *output = call_floats(trace, call, true, 0);

    return output && output->target->form->count == 1 && value_has_extremes(output->target);
}

/* The calls that may give the result of a forward pass. Metrics and bookkeeping often come after the loss. */
struct forward_pass {
    const struct call_pair *last, *last_compared, *loss;
};

static void see_forward(struct ends *ends, struct forward_pass *pass, const struct flow *flow,
                        const struct call_pair *call, const struct value_pair *output)
{
    const struct value_pair *input = call_floats(flow->trace, call, false, 0);
    const struct op *op = flow_op(flow, call - flow->trace->calls);

    if (op_has(op, OP_RETURNS_GARBAGE))
        return;
    pass->last = call;
    pass->last_compared = output->gap == GAP_UNKNOWN ? pass->last_compared : call;
    if (output->target->form->count != 1 || !input || input->target->form->count <= 1)
        return;
    /* Any number that sums up a tensor may be the loss. */
    if (value_is_nonfinite(output->target))
        check_finite(ends, call, output, false);
    pass->loss = op_has(op, OP_LOSS) ? call : pass->loss;
}

/* `root` is the call that a backward pass starts from, or NULL. */
static void end_forward(struct ends *ends, struct forward_pass *pass, const struct trace *trace,
                        const struct call_pair *root)
{
    const struct call_pair *loss = root && gives_one_number(trace, root) ? root : pass->loss;
    const struct call_pair *compared =
        loss && call_floats(trace, loss, true, 0)->gap != GAP_UNKNOWN ? loss : pass->last_compared;

    check_result(ends, trace, loss ? loss : pass->last);
    if (compared)
        ends->result_error = MAX(ends->result_error, call_floats(trace, compared, true, 0)->error);
    *pass = (struct forward_pass){0};
}

struct ends ends_measure(const struct flow *flow)
{
    const struct trace *trace = flow->trace;
    struct ends ends = {.result_error = -1};
    error_list of_parameters = {0}, of_inputs = {0};
    struct forward_pass pass = {0};
    const struct call_pair *last_backward = NULL;
    float roundoff = 0;
    bool has_turned = false;

    for (const struct call_pair *call = trace->calls; call < trace->calls + trace->call_count; call++) {
        const struct value_pair *output = call_floats(trace, call, true, 0);
        enum phase kind = call->target->phase;

        check_weights_and_gradients(&ends, trace, call, &roundoff);
        if (starts_backward_pass(trace, call, has_turned) && (!has_turned || pass.last)) {
            end_forward(&ends, &pass, trace, call->forward == NO_INDEX ? NULL : &trace->calls[call->forward]);
            has_turned = true;
        }
        if (!output || !value_has_extremes(output->target))
            continue;
        last_backward = kind == PHASE_BACKWARD ? call : last_backward;
        if (kind != PHASE_GRADIENTS && kind != PHASE_BACKWARD)
            see_forward(&ends, &pass, flow, call, output);
        else if (output->gap != GAP_UNKNOWN && kind == PHASE_GRADIENTS)
            VECTOR_PUSH(of_parameters, output->error);
        else if (output->gap != GAP_UNKNOWN)
            VECTOR_PUSH(of_inputs, output->error);
    }
    if (!has_turned)
        end_forward(&ends, &pass, trace, NULL);
    else if (pass.last && pass.last->target->callee->is_in_place) /* The optimizer works in place. */
        check_result(&ends, trace, pass.last);
    check_result(&ends, trace, last_backward);
    ends.is_coarse = roundoff > 0x1p-12F;
    /* A dump without modules has no gradients of parameters. */
    ends.gradient_error = median_error(of_parameters.count ? of_parameters : of_inputs);
    ends.limit = roundoff > 0x1p-8F ? LIMIT_8_BITS : ends.is_coarse ? LIMIT_16_BITS : LIMIT_32_BITS;
    free(of_parameters.items);
    free(of_inputs.items);
    return ends;
}
