/* Errors from tensor files. Most pairs take the vectorised pass of compare; masks take a plain one. */

#include "base/first_error.h"
#include "engine/diagnose/element_blocks.h"
#include "engine/diagnose/measure.h"
#include "engine/measure/operand.h"
#include "engine/tensor/metrics.h"

struct unmasked {
    struct difference *difference;
    double *top;
};

static void add_unmasked(void *context, const double *t, const double *g, size_t count)
{
    const struct unmasked *unmasked = context;
    struct sums *sums = &unmasked->difference->sums;

    for (size_t i = 0; i < count; i++) {
        unmasked->difference->nonfinite_differs |= is_mask_value(t[i]) != is_mask_value(g[i]);
        if (is_mask_value(t[i]) || is_mask_value(g[i]))
            continue;
        sums->target_square += t[i] * t[i];
        sums->golden_square += g[i] * g[i];
        sums->error_square += (t[i] - g[i]) * (t[i] - g[i]);
        sums->max_error = MAX(sums->max_error, fabs(t[i] - g[i]));
        *unmasked->top = MAX(*unmasked->top, MAX(fabs(t[i]), fabs(g[i])));
    }
}

/* Leaves out the positions that both sides mask. `top` becomes the largest magnitude among the others. */
static bool measure_unmasked(const struct meter *meter, const struct tensor *target, const struct tensor *golden,
                             struct difference *difference, double *top, struct error *err)
{
    *difference = (struct difference){.count = tensor_count(target)};
    *top = 0;
    return element_blocks_visit(meter, target, golden, add_unmasked, &(struct unmasked){difference, top}, err);
}

static float share(double part, double whole)
{
    return part > 0 && whole > 0 ? (float)MIN(part / whole, 1) : 0;
}

bool value_pair_measure_elements(struct value_pair *value, const struct meter *meter, const struct tensor *target,
                                 const struct tensor *golden, struct error *err)
{
    struct difference difference;
    double top = MAX(profile_top(&value->t), profile_top(&value->g));

    if (!(value->is_mask && value->scale == 1 ? measure_unmasked(meter, target, golden, &difference, &top, err)
                                              : tensors_measure(meter, target, golden, NULL, &difference, err)))
        return false;
    struct sums *sums = &difference.sums;
    if (value->scale != 1) {
        sums->target_square /= (double)value->scale * value->scale;
        sums->error_square = MAX(sums->target_square - 2 * sums->product / value->scale + sums->golden_square, 0);
        sums->max_error = 0;
    }
    double step = value->step, steps = step * sqrt((double)difference.count);
    double target_norm = sqrt(sums->target_square), golden_norm = sqrt(sums->golden_square);
    double norm = MAX(target_norm, golden_norm);

    value->gap = GAP_MEASURED;
    value->is_exact = true;
    value->seen_in = SEEN_IN_ELEMENTS;
    if (difference.nonfinite_differs) {
        value->gap = value->is_mask ? GAP_MASK : GAP_NONFINITE;
        value->error = value->norm_error = value->peak_error = 1;
    } else if (value->content == CONTENT_INTEGERS) {
        value->error = sums->max_error > 0 ? 1 : 0;
    } else {
        value->error = share(sqrt(sums->error_square) - steps / 2, norm);
        value->norm_error = share(fabs(target_norm - golden_norm) - steps, norm);
        value->peak_error = share(sums->max_error - step, 2 * (value->t.has_extremes ? top : norm));
        if (difference.imaginary_differs && sums->error_square == 0) /* Only real parts are summed. */
            value->error = 1;
    }
    return true;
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
    if (!value->golden || !has_files(work->trace, value) || value->content == CONTENT_OTHER || value->t.count == 0 ||
        (value->gap != GAP_MEASURED && (value->gap != GAP_UNKNOWN || value->t.has_extremes)))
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
    bool has_any = false;

    for (uint32_t i = 0; i < trace->value_count && !has_any; i++)
        has_any = trace->values[i].golden && has_files(trace, &trace->values[i]);
    if (has_any)
        parallel_for(meter->parallel, trace->value_count, measure_one, &work);
    return work.failures.count;
}
