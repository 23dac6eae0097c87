#include "engine/diagnose/ends.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/median.h"
#include "engine/infer/garbage.h"

/* Minus infinity beside finite numbers is a mask, but a weight, a gradient or a loss is none. */
static bool is_bad(const struct value *value, bool may_be_mask)
{
    return value_is_nonfinite(value) || (value->min == -INFINITY && (!may_be_mask || value->form->count == 1));
}

static void check_finite(struct ends *ends, const struct call_pair *pair, const struct value_pair *value,
                         bool may_be_mask)
{
    if (value->content != CONTENT_FLOATS || !is_bad(value->target, may_be_mask))
        return;
    bool is_set_aside = value->golden && value->gap == GAP_UNKNOWN && !may_be_mask && !is_bad(value->golden, false);

    if (!value->golden || !value_has_extremes(value->golden) || is_set_aside)
        ends->nonfinite_uncompared = ends->nonfinite_uncompared ? ends->nonfinite_uncompared : pair->target;
    else if (is_bad(value->golden, may_be_mask))
        ends->nonfinite_in_both = ends->nonfinite_in_both ? ends->nonfinite_in_both : pair->target;
}

/* A call with its first output of floats. */
struct result {
    const struct call_pair *pair; /* NULL for none. */
    const struct value_pair *output;
};

static struct result result_of(const struct trace *trace, const struct call_pair *pair)
{
    const struct value_pair *output = call_floats(trace, pair, true, 0);

    return output && value_has_extremes(output->target) ? (struct result){pair, output} : (struct result){0};
}

static void check_result(struct ends *ends, struct result result)
{
    if (result.pair)
        check_finite(ends, result.pair, result.output, result.pair->target->phase == PHASE_FORWARD);
}

static void check_weights_and_gradients(struct ends *ends, const struct trace *trace, const struct call_pair *pair)
{
    bool are_gradients = pair->target->phase == PHASE_GRADIENTS;

    for (const struct value_pair *value = call_values(trace, pair); value < call_end(trace, pair); value++)
        if (are_gradients || value->target->place->section == SECTION_PARAMETERS)
            check_finite(ends, pair, value, value->target->form->requires_grad == GRAD_FALSE && !are_gradients);
}

/* The calls that may give the result of a forward pass. Metrics and bookkeeping often come after the loss. */
struct forward_pass {
    struct result last, last_compared, loss;
};

static void see_forward(struct ends *ends, struct forward_pass *pass, const struct flow *flow, struct result result)
{
    const struct op *op = flow_op(flow, result.pair - flow->trace->calls);
    const struct value_pair *input;

    if (value_garbage(result.pair->target, result.output->target))
        return;
    pass->last = result;
    pass->last_compared = result.output->gap == GAP_UNKNOWN ? pass->last_compared : result;
    /* Any number that sums up a tensor may be the loss. */
    if (result.output->target->form->count != 1 || !(input = call_floats(flow->trace, result.pair, false, 0)) ||
        input->target->form->count <= 1)
        return;
    if (value_is_nonfinite(result.output->target))
        check_result(ends, result);
    pass->loss = op_has(op, OP_LOSS) ? result : pass->loss;
}

/* `root` is the call that a backward pass starts from, or NO_INDEX. */
static void end_forward(struct ends *ends, struct forward_pass *pass, const struct trace *trace, uint32_t root)
{
    struct result loss = root == NO_INDEX ? pass->loss : result_of(trace, &trace->calls[root]);

    if (!loss.pair || loss.output->target->form->count != 1)
        loss = pass->loss;
    struct result compared = loss.pair && loss.output->gap != GAP_UNKNOWN ? loss : pass->last_compared;
    check_result(ends, loss.pair ? loss : pass->last);
    if (compared.pair && compared.output->error > ends->result_error) {
        ends->result_error = compared.output->error;
        ends->result = compared.output;
    }
    ends->result_is_loss |= compared.pair && compared.output->target->form->count == 1;
    *pass = (struct forward_pass){0};
}

static bool is_matrix_gradient(const struct value_pair *value)
{
    return value->target->place->section == SECTION_GRADIENTS && value->gap == GAP_MEASURED &&
           value->golden->form->shape.dims > 1 && value->golden->norm > 0;
}

static void weigh_gradients(struct ends *ends, const struct flow *flow)
{
    const struct trace *trace = flow->trace;
    VECTOR(const struct value_pair *) gradients = {0};
    double largest = 0, least_ratio = INFINITY, most_ratio = 0;

    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++)
        for (const struct value_pair *value = call_values(trace, pair);
             pair->target->phase == PHASE_GRADIENTS && value < call_end(trace, pair); value++)
            if (is_matrix_gradient(value)) {
                VECTOR_PUSH(gradients, value);
                largest = MAX(largest, value->golden->norm);
            }
    for (size_t i = 0; i < gradients.count; i++) {
        const struct value_pair *value = gradients.items[i];

        if (value->golden->norm < method.gradient_share_least * largest)
            continue;
        least_ratio = MIN(least_ratio, value->target->norm / value->golden->norm);
        most_ratio = MAX(most_ratio, value->target->norm / value->golden->norm);
        if (!ends->worst_gradient || value->error > ends->worst_gradient->error)
            ends->worst_gradient = value;
    }
    double factor = (least_ratio + most_ratio) / 2;
    if (gradients.count > 1 && fabs(factor - 1) > MAX(10 * (most_ratio - least_ratio), ends->limit))
        ends->gradient_factor = factor;
    free(gradients.items);
}

struct ends ends_measure(const struct flow *flow, float roundoff)
{
    const struct trace *trace = flow->trace;
    struct ends ends = {.result_error = -1, .is_coarse = roundoff > method.roundoff_coarse};
    VECTOR(float) gradients[2] = {0}; /* The errors of those of inputs, and of parameters. */
    struct forward_pass pass = {0};
    struct result last_backward = {0};
    bool has_turned = false;

    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++) {
        struct result result = result_of(trace, pair);
        enum phase phase = pair->target->phase;

        if (pair->target->is_dry_run)
            continue;
        if (call_is_module(pair->target) || phase == PHASE_GRADIENTS)
            check_weights_and_gradients(&ends, trace, pair);
        /* Each micro-batch's backward pass starts from a single number. */
        if (phase == PHASE_BACKWARD &&
            (!has_turned || (pass.last.pair && pair->value_count && pair->target->values->form->count == 1))) {
            end_forward(&ends, &pass, trace, pair->forward);
            has_turned = true;
        }
        if (!result.pair)
            continue;
        last_backward = phase == PHASE_BACKWARD ? result : last_backward;
        if (phase != PHASE_GRADIENTS && phase != PHASE_BACKWARD)
            see_forward(&ends, &pass, flow, result);
        else if (result.output->gap != GAP_UNKNOWN)
            VECTOR_PUSH(gradients[phase == PHASE_GRADIENTS], result.output->error);
    }
    if (!has_turned)
        end_forward(&ends, &pass, trace, NO_INDEX);
    else if (pass.last.pair && pass.last.pair->target->callee->is_in_place) /* As an optimizer works. */
        check_result(&ends, pass.last);
    check_result(&ends, last_backward);
    size_t kind = gradients[1].count > 0; /* A dump without modules has no gradients of parameters. */
    ends.gradient_error = gradients[kind].count ? median_of(gradients[kind].items, gradients[kind].count) : -1;
    ends.limit = roundoff > method.roundoff_most ? method.end_limit_8_bits
                 : ends.is_coarse                ? method.end_limit_16_bits
                                                 : method.end_limit_32_bits;
    weigh_gradients(&ends, flow);
    free(gradients[0].items);
    free(gradients[1].items);
    return ends;
}
