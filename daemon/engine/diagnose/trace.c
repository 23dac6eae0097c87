#include "engine/diagnose/trace.h"

#include "base/first_error.h"
#include "engine/measure/operand.h"
#include "engine/tensor/metrics.h"

const struct call_pair *call_module(const struct trace *trace, const struct call_pair *pair)
{
    if (!call_is_module(pair->target) && pair->forward != NO_INDEX)
        pair = &trace->calls[pair->forward];
    if (!call_is_module(pair->target) && pair->parent != NO_INDEX)
        pair = &trace->calls[pair->parent];
    return call_is_module(pair->target) ? pair : NULL;
}

bool value_is_compared(const struct trace *trace, const struct value_pair *value)
{
    if (!trace->golden)
        return value_has_extremes(value->target) || value_checksum(value->target).len;
    return value->gap != GAP_UNKNOWN ||
           (value->golden && value_has_extremes(value->target) && value_has_extremes(value->golden));
}

static void count_value(struct census *census, const struct trace *trace, const struct value_pair *value)
{
    census->compared_values += value_is_compared(trace, value);
    census->exact_values += value->is_exact;
    census->healthy_error = MAX(census->healthy_error, value->healthy_error);
    if (value->content != CONTENT_FLOATS)
        return;
    census->blank_floats += !value->target->form->count || !value_has_extremes(value->target) ||
                            !value_has_extremes(value_reference(value));
    census->roundoff = MAX(census->roundoff, value_pair_roundoff(value));
    census->shared_roundoff = MAX(census->shared_roundoff, shared_roundoff(value));
    if (!value->golden)
        return;
    census->floats++;
    census->golden_roundoff = MAX(census->golden_roundoff, value_roundoff(value->golden));
    if (value_roundoff(value->target) != value_roundoff(value->golden) && !census->unlike_dtypes++)
        census->first_unlike = value_index(trace, value);
}

struct census trace_census(const struct trace *trace)
{
    struct census census = {.shared_roundoff = method.roundoff_least, .healthy_error = -1};

    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++) {
        uint32_t before = census.compared_values;

        for (const struct value_pair *value = call_values(trace, pair); value < call_end(trace, pair); value++)
            count_value(&census, trace, value);
        census.compared_calls += census.compared_values > before;
        census.has_modules |= call_is_module(pair->target);
        census.both_go_backward |= pair->golden && pair->target->phase == PHASE_BACKWARD;
        census.both_update |= census.has_backward && pair->golden && pair->target->callee->is_in_place &&
                              pair->value_count && pair->target->values->form->requires_grad == GRAD_TRUE &&
                              pair->parent == NO_INDEX;
        census.has_backward |= pair->target->phase == PHASE_BACKWARD || pair->target->phase == PHASE_GRADIENTS;
    }
    return census;
}

struct element_work {
    struct trace *trace;
    const struct meter *meter;
    struct first_error failures;
};

/* Where both runs saved every tensor, one that only a single run names has been lost, and opening it says so. */
static bool has_files(const struct trace *trace, const struct value_pair *value)
{
    bool saved_all = str_equal(trace->target->task, STR("tensor")) && str_equal(trace->golden->task, STR("tensor"));

    return (value_file(value->target).len > 0) + (value_file(value->golden).len > 0) > !saved_all;
}

static void measure_one(void *context, size_t index, unsigned worker)
{
    struct element_work *work = context;
    struct value_pair *value = &work->trace->values[index];
    struct operand target = {0}, golden = {0};
    struct error err;

    (void)worker;
    if (!value->golden || !has_files(work->trace, value) || value->content == CONTENT_OTHER ||
        value->target->form->count == 0 ||
        (value->gap != GAP_MEASURED && (value->gap != GAP_UNKNOWN || value_has_extremes(value->target))))
        return;
    bool ok = operand_open(&target, work->trace->target, value->target, &err) &&
              operand_open(&golden, work->trace->golden, value->golden, &err);
    if (ok && tensor_shapes_agree(&target.tensor, &golden.tensor) && tensor_count(&target.tensor)) {
        operand_clear_garbage_rows(&target, work->trace->target, value->target);
        operand_clear_garbage_rows(&golden, work->trace->golden, value->golden);
        ok = value_pair_measure_elements(value, work->meter, &target.tensor, &golden.tensor, &err);
    }
    operand_close(&target);
    operand_close(&golden);
    if (!ok)
        first_error_offer(&work->failures, index, &err);
}

size_t trace_measure_elements(struct trace *trace, const struct meter *meter, struct error *err)
{
    struct element_work work = {trace, meter, FIRST_ERROR(err)};

    if (trace->names_files)
        parallel_for(meter->parallel, trace->value_count, measure_one, &work);
    return work.failures.count;
}
