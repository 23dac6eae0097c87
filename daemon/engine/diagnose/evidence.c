#include "engine/diagnose/evidence.h"

#include <inttypes.h>

#include "engine/measure/operand.h"
#include "engine/tensor/metrics.h"

enum { TRANSPOSED_DIMS_MAX = 5 };
/* An explanation must leave no more than this share of the error. */
#define UNEXPLAINED_MAX 0.3

struct wrong {
    uint64_t wrong, zeros;
    uint64_t low[TENSOR_DIMS_MAX], high[TENSOR_DIMS_MAX], worst[TENSOR_DIMS_MAX];
    double worst_gap, worst_target, worst_golden, gap_sum;
};

static void wrong_add(struct wrong *wrong, const uint64_t *at, unsigned dims, double target, double golden)
{
    double gap = isnan(target - golden) ? INFINITY : fabs(target - golden);

    for (unsigned d = 0; d < dims; d++) {
        wrong->low[d] = wrong->wrong ? MIN(wrong->low[d], at[d]) : at[d];
        wrong->high[d] = MAX(wrong->high[d], at[d]);
    }
    wrong->wrong++;
    wrong->zeros += target == 0;
    if (gap > wrong->worst_gap) {
        memcpy(wrong->worst, at, dims * sizeof *at);
        wrong->worst_gap = gap;
        wrong->worst_target = target;
        wrong->worst_golden = golden;
    }
}

struct search {
    struct wrong *wrong;
    const struct tensor *target;
    double allowed, relative;
    uint64_t at[TENSOR_DIMS_MAX];
};

static void count_block(void *context, double *t, double *g, size_t count)
{
    struct search *walk = context;
    const struct tensor *target = walk->target;

    for (size_t i = 0; i < count; i++) {
        bool both_masked = is_mask_number(t[i]) && is_mask_number(g[i]);

        walk->wrong->gap_sum += t[i] - g[i];
        if (t[i] != g[i] && !both_masked && !(isnan(t[i]) && isnan(g[i])) &&
            !(fabs(t[i] - g[i]) <= walk->allowed + walk->relative * MIN(fabs(t[i]), fabs(g[i]))))
            wrong_add(walk->wrong, walk->at, target->dims, t[i], g[i]);
        for (unsigned d = target->dims; d-- && ++walk->at[d] == target->sizes[d];)
            walk->at[d] = 0;
    }
}

static void add_wrong(struct buffer *out, const struct wrong *wrong, const struct tensor *tensor)
{
    bool is_confined = false;

    for (unsigned d = 0; d < tensor->dims; d++)
        is_confined |= 4 * (wrong->high[d] - wrong->low[d] + 1) <= 3 * tensor->sizes[d] ||
                       (wrong->wrong > 8 * tensor->sizes[d] && wrong->high[d] - wrong->low[d] + 1 < tensor->sizes[d]);
    buffer_printf(out, "%" PRIu64 " of %" PRIu64 " elements %s wrong", wrong->wrong, tensor_count(tensor),
                  wrong->wrong == 1 ? "is" : "are");
    for (unsigned d = 0; is_confined && wrong->wrong > 1 && d < tensor->dims; d++) {
        buffer_add(out, d ? STR(", ") : STR(", all within ["));
        if (wrong->high[d] - wrong->low[d] + 1 == tensor->sizes[d])
            buffer_add_char(out, ':');
        else if (wrong->low[d] == wrong->high[d])
            buffer_printf(out, "%" PRIu64, wrong->low[d]);
        else
            buffer_printf(out, "%" PRIu64 ":%" PRIu64, wrong->low[d], wrong->high[d] + 1);
        buffer_add(out, d + 1 == tensor->dims ? STR("]") : STR(""));
    }
    if (wrong->wrong > 1)
        buffer_add(out, wrong->zeros == wrong->wrong ? STR(", and all are zero; the worst is") : STR("; the worst is"));
    buffer_add(out, wrong->wrong > 1 ? STR(" [") : STR(": ["));
    for (unsigned d = 0; d < tensor->dims; d++)
        buffer_printf(out, "%s%" PRIu64, d ? ", " : "", wrong->worst[d]);
    buffer_printf(out, "], %.6g against %.6g.\n", wrong->worst_target, wrong->worst_golden);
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
    struct wrong wrong = {0};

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
    double relative = value->content == CONTENT_INTEGERS ? 0 : 5 * noise;
    double typical = is_plain ? sqrt(sums->golden_square / count) : value->is_mask ? 1 : value_rms(value->golden);
    struct search walk = {.wrong = &wrong, .target = target, .allowed = relative * typical, .relative = relative};
    if (!tensors_visit(meter, target, golden, count_block, &walk, &(struct difference){0}, err))
        return;
    if (is_plain && count > 1 && sums->error_square - wrong.gap_sum * wrong.gap_sum / count < explained)
        buffer_printf(out, "The target is the golden tensor plus %.4g.\n", wrong.gap_sum / count);
    else if (wrong.wrong && count > 1)
        add_wrong(out, &wrong, target);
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
