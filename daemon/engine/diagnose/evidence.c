#include "engine/diagnose/evidence.h"

#include <inttypes.h>

#include "engine/measure/operand.h"
#include "engine/tensor/metrics.h"

enum { TRANSPOSED_DIMS_MAX = 5 };
/* An explanation must leave no more than this share of the error. */
#define UNEXPLAINED_MAX 0.3

/* The elements that are off by more than `allowed`, plus `relative` of their size. */
struct outliers {
    const struct tensor *tensor;
    double allowed, relative;
    uint64_t count, zeros;
    uint64_t at[TENSOR_DIMS_MAX], low[TENSOR_DIMS_MAX], high[TENSOR_DIMS_MAX], worst[TENSOR_DIMS_MAX];
    double worst_gap, worst_target, worst_golden;
    double gap_sum; /* Of all elements. */
};

static void outliers_add(struct outliers *outliers, double target, double golden)
{
    double gap = isnan(target - golden) ? INFINITY : fabs(target - golden);

    for (unsigned d = 0; d < outliers->tensor->dims; d++) {
        outliers->low[d] = outliers->count ? MIN(outliers->low[d], outliers->at[d]) : outliers->at[d];
        outliers->high[d] = MAX(outliers->high[d], outliers->at[d]);
    }
    outliers->count++;
    outliers->zeros += target == 0;
    if (gap > outliers->worst_gap) {
        memcpy(outliers->worst, outliers->at, sizeof outliers->at);
        outliers->worst_gap = gap;
        outliers->worst_target = target;
        outliers->worst_golden = golden;
    }
}

static void find_outliers(void *context, double *t, double *g, size_t count)
{
    struct outliers *outliers = context;

    for (size_t i = 0; i < count; i++) {
        outliers->gap_sum += t[i] - g[i];
        if (!(fabs(t[i] - g[i]) <= outliers->allowed + outliers->relative * MIN(fabs(t[i]), fabs(g[i]))) &&
            t[i] != g[i] && !(is_mask_number(t[i]) && is_mask_number(g[i])) && !(isnan(t[i]) && isnan(g[i])))
            outliers_add(outliers, t[i], g[i]);
        for (unsigned d = outliers->tensor->dims; d-- && ++outliers->at[d] == outliers->tensor->sizes[d];)
            outliers->at[d] = 0;
    }
}

static void add_outliers(struct buffer *out, const struct outliers *outliers)
{
    const struct tensor *tensor = outliers->tensor;
    bool is_confined = false, are_many = outliers->count > 1;

    for (unsigned d = 0; d < tensor->dims; d++) {
        uint64_t span = outliers->high[d] - outliers->low[d] + 1, size = tensor->sizes[d];

        is_confined |= 4 * span <= 3 * size || (outliers->count > 8 * size && span < size);
    }
    buffer_printf(out, "%" PRIu64 " of %" PRIu64 " elements %s wrong", outliers->count, tensor_count(tensor),
                  are_many ? "are" : "is");
    for (unsigned d = 0; is_confined && are_many && d < tensor->dims; d++) {
        buffer_add(out, d ? STR(", ") : STR(", all within ["));
        if (outliers->high[d] - outliers->low[d] + 1 == tensor->sizes[d])
            buffer_add_char(out, ':');
        else if (outliers->low[d] == outliers->high[d])
            buffer_printf(out, "%" PRIu64, outliers->low[d]);
        else
            buffer_printf(out, "%" PRIu64 ":%" PRIu64, outliers->low[d], outliers->high[d] + 1);
        buffer_add(out, d + 1 == tensor->dims ? STR("]") : STR(""));
    }
    buffer_add(out, are_many && outliers->zeros == outliers->count ? STR(", and all are zero") : STR(""));
    buffer_add(out, are_many ? STR("; the worst is ") : STR(": "));
    shape_add_text(out, (struct shape){outliers->worst, tensor->dims, true});
    buffer_printf(out, ", %.6g against %.6g.\n", outliers->worst_target, outliers->worst_golden);
}

static bool add_transpose(struct buffer *out, const struct tensor *target, const struct tensor *golden,
                          const struct meter *meter, double explained, struct error *err)
{
    bool can_permute = golden->kind == TENSOR_FILE && golden->dims <= TRANSPOSED_DIMS_MAX;

    for (unsigned b = can_permute ? golden->dims : 0; b--;) {
        for (unsigned a = b; a--;) {
            unsigned order[TRANSPOSED_DIMS_MAX] = {0, 1, 2, 3, 4};
            struct tensor turned = *golden;
            struct difference difference;

            if (golden->sizes[a] != golden->sizes[b] || golden->sizes[a] == 1)
                continue;
            order[a] = b;
            order[b] = a;
            tensor_permute(&turned, order);
            if (tensors_measure(meter, target, &turned, NULL, &difference, err) &&
                difference.sums.error_square < explained) {
                buffer_printf(out, "The target is the golden tensor transposed (dimensions %u and %u).\n", a, b);
                return true;
            }
        }
    }
    return false;
}

static void explain(struct buffer *out, const struct value_pair *value, const struct tensor *target,
                    const struct tensor *golden, double noise, const struct meter *meter, struct error *err)
{
    struct difference difference;

    if (!tensors_measure(meter, target, golden, NULL, &difference, err))
        return;
    const struct sums *sums = &difference.sums;
    bool is_plain = value->content == CONTENT_FLOATS && value->gap == GAP_MEASURED && !value->is_mask;
    double count = (double)difference.count, explained = UNEXPLAINED_MAX * UNEXPLAINED_MAX * sums->error_square;
    double factor = sums->product / sums->golden_square;
    if (is_plain && count > 1 && sums->target_square - factor * sums->product < explained &&
        sums->target_square - factor * sums->product <= 0.01 * sums->target_square) {
        buffer_printf(out, "The target is the golden tensor times %.*g.\n", fabs(factor - 1) < 0.01 ? 7 : 4, factor);
        return;
    }
    if (is_plain && value->norm_error < value->error / 8 && add_transpose(out, target, golden, meter, explained, err))
        return;
    double relative = value->content == CONTENT_INTEGERS ? 0 : method.margin_exact * noise;
    double typical = is_plain ? sqrt(sums->golden_square / count) : value->is_mask ? 1 : value_rms(value->golden);
    struct outliers outliers = {target, relative * typical, relative, .count = 0};
    if (count < 2 || !tensors_visit(meter, target, golden, find_outliers, &outliers, &(struct difference){0}, err))
        return;
    if (is_plain && sums->error_square - outliers.gap_sum * outliers.gap_sum / count < explained)
        buffer_printf(out, "The target is the golden tensor plus %.4g.\n", outliers.gap_sum / count);
    else if (outliers.count)
        add_outliers(out, &outliers);
}

static void add_problem(struct buffer *out, const struct error *err)
{
    if (err->text[0])
        buffer_printf(out, "The tensors could not be read again, to say how they differ: %s.\n", err->text);
}

void evidence_explain(struct buffer *out, const struct value_pair *value, const struct tensor *target,
                      const struct tensor *golden, double noise, const struct meter *meter)
{
    struct error err = {0};

    explain(out, value, target, golden, noise, meter, &err);
    add_problem(out, &err);
}

void evidence_add(struct buffer *out, const struct trace *trace, const struct value_pair *value, double noise,
                  const struct meter *meter)
{
    struct operand target = {0}, golden = {0};
    struct error err = {0};

    if (operand_open(&target, trace->target, value->target, &err) &&
        operand_open(&golden, trace->golden, value->golden, &err) &&
        tensor_shapes_agree(&target.tensor, &golden.tensor) && tensor_count(&target.tensor))
        explain(out, value, &target.tensor, &golden.tensor, noise, meter, &err);
    add_problem(out, &err);
    operand_close(&target);
    operand_close(&golden);
}
