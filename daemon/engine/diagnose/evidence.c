#include "engine/diagnose/evidence.h"

#include "engine/measure/operand.h"
#include "engine/measure/outliers.h"
#include "engine/tensor/metrics.h"

enum { TRANSPOSED_DIMS_MAX = 5 };
/* An explanation must leave no more than this share of the error. */
#define UNEXPLAINED_MAX 0.3

/* Seeks the elements that are off by more than `allowed`, plus `relative` of their size. */
struct outlier_search {
    struct outliers found;
    double allowed, relative;
    double gap_sum; /* Of all elements. */
};

static void find_outliers(void *context, double *t, double *g, size_t count)
{
    struct outlier_search *search = context;
    struct outliers *outliers = &search->found;

    for (size_t i = 0; i < count; i++) {
        search->gap_sum += t[i] - g[i];
        if (!(fabs(t[i] - g[i]) <= search->allowed + search->relative * MIN(fabs(t[i]), fabs(g[i]))) && t[i] != g[i] &&
            !(is_mask_number(t[i]) && is_mask_number(g[i])) && !(isnan(t[i]) && isnan(g[i])))
            outliers_add(outliers, t[i], g[i]);
        for (unsigned d = outliers->shape.dims; d-- && ++outliers->at[d] == outliers->shape.sizes[d];)
            outliers->at[d] = 0;
    }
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
    struct outlier_search search = {{.shape = tensor_shape(target)}, relative * typical, relative, 0};
    if (count < 2 || !tensors_visit(meter, target, golden, find_outliers, &search, &(struct difference){0}, err))
        return;
    if (is_plain && sums->error_square - search.gap_sum * search.gap_sum / count < explained) {
        buffer_printf(out, "The target is the golden tensor plus %.4g.\n", search.gap_sum / count);
    } else if (search.found.count) {
        outliers_add_text(out, &search.found);
        buffer_add(out, STR(".\n"));
    }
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
