/* Measures the rows at a border against their partners. */
#include "engine/diagnose/recorded/tokens.h"

#include <stdlib.h>

#include "base/median.h"

static void get_rows(const struct recorded_step *step, const struct border *border, uint32_t row, float *x, float *y)
{
    struct token golden = border->batch->partners[row];

    row_sketch_get(value_tensor(border->value)->rows, row, x);
    for (size_t i = 0; border->key->result && i < SKETCH_SIDE; i++)
        x[i] = (float)(x[i] / step->gradient_scale);
    memset(y, 0, SKETCH_SIDE * sizeof *y);
    if (golden.batch && golden.batch->tensors[border->key->index])
        row_sketch_get(golden.batch->tensors[border->key->index]->rows, golden.row, y);
}

static double dot(const float *x, const float *y)
{
    double sum = 0;

    for (size_t i = 0; i < SKETCH_SIDE; i++)
        sum += (double)x[i] * y[i];
    return sum;
}

/* From the gradient that is nearest to the loss. The median lets no few tokens sway it. */
double gradient_scale_find(const struct recorded_step *step, struct border *const *borders, size_t count)
{
    const struct border *first = NULL;
    VECTOR(float) ratios = {0};

    for (size_t i = 0; i < count; i++) {
        const struct border *border = borders[i];

        if (border->batch && border->key->result && border->rank->side == SIDE_TARGET &&
            (!first || (border->rank->recording->loss_count && !first->rank->recording->loss_count) ||
             (border->rank == first->rank && value_tensor(border->value) < value_tensor(first->value))))
            first = border;
    }
    for (size_t i = 0; first && i < count; i++) {
        const struct border *border = borders[i];

        for (uint32_t row = 0; border->batch && border->key == first->key && border->rank->side == SIDE_TARGET &&
                               row < border->batch->row_count;
             row++) {
            float x[SKETCH_SIDE], y[SKETCH_SIDE];

            get_rows(step, border, row, x, y);
            float ratio = (float)(dot(x, y) / dot(y, y));
            if (ratio > 0 && ratio < INFINITY && dot(x, y) > 0.99 * sqrt(dot(x, x) * dot(y, y)))
                VECTOR_PUSH(ratios, ratio);
        }
    }
    double scale = ratios.count ? median_of(ratios.items, ratios.count) : 1;
    double whole = scale > 1 ? round(scale) : 1 / round(1 / scale);
    free(ratios.items);
    return fabs(scale / whole - 1) < 2 * step->roundoff ? whole : scale;
}

struct row_gap {
    double square, own; /* Of the difference, and of the target's row. */
    uint32_t row;
};

static int compare_gaps(const void *a, const void *b)
{
    return COMPARE(((const struct row_gap *)b)->square, ((const struct row_gap *)a)->square);
}

static float share_of(double square, double whole)
{
    return square > 0 ? (float)fmin(sqrt(square / whole), method.gain_most) : 0;
}

struct row_errors border_measure(const struct recorded_step *step, const struct border *border, float trimmed_share,
                                 float *by_row)
{
    const struct token_batch *batch = border->batch;
    uint32_t lost = border->key->index ? 0 : batch->lost_count;
    struct row_gap *gaps = xcalloc(batch->row_count + lost, sizeof *gaps);
    struct row_errors errors = {0};
    double own = 0, golden = 0, product = 0, all = 0, kept = 0;

    for (uint32_t row = 0; row < batch->row_count; row++) {
        const struct token_batch *other = batch->partners[row].batch;
        float x[SKETCH_SIDE], y[SKETCH_SIDE], gap[SKETCH_SIDE];

        if (by_row)
            by_row[row] = -1;
        if (batch->uses[row] != ROW_USED || (other && !other->tensors[border->key->index]))
            continue;
        get_rows(step, border, row, x, y);
        for (size_t i = 0; i < SKETCH_SIDE; i++)
            gap[i] = x[i] - y[i];
        bool ours = isfinite(dot(x, x)), theirs = isfinite(dot(y, y));
        errors.is_nonfinite |= ours != theirs;
        errors.is_nonfinite_in_both |= !ours && !theirs;
        if (!ours || !theirs) {
            gaps[errors.count] = (struct row_gap){INFINITY, 0, row};
            errors.count += ours != theirs;
            continue;
        }
        gaps[errors.count++] = (struct row_gap){dot(gap, gap), dot(x, x), row};
        own += dot(x, x);
        golden += dot(y, y);
        product += dot(x, y);
    }
    /* A few rows of eight numbers may be small by chance, but the tensor's norm is exact. */
    double norm = border->value->norm / (border->key->result ? step->gradient_scale : 1);
    double typical =
        fmax(own / MAX(errors.count, 1), isfinite(norm) ? SKETCH_SIDE * norm * norm / batch->row_count : 0);
    for (uint32_t i = 0; i < lost; i++)
        gaps[errors.count++] = (struct row_gap){typical, typical, NO_INDEX};
    size_t trimmed = (size_t)(trimmed_share * (float)errors.count + 0.9F) * !errors.is_nonfinite;
    if (trimmed)
        qsort(gaps, errors.count, sizeof *gaps, compare_gaps);
    for (size_t i = 0; i < errors.count; i++) {
        float error = share_of(gaps[i].square, fmax(gaps[i].own, typical));

        errors.worst = error > errors.peak ? gaps[i].row : errors.worst;
        errors.peak = MAX(errors.peak, error);
        errors.trimmed_peak = i < trimmed ? 0 : MAX(errors.trimmed_peak, error);
        all += gaps[i].square;
        kept += i < trimmed ? 0 : gaps[i].square;
        if (by_row && gaps[i].row != NO_INDEX)
            by_row[gaps[i].row] = error;
    }
    errors.error = share_of(all, typical * errors.count);
    errors.trimmed_error = share_of(kept, typical * errors.count);
    errors.golden_error = golden > 0 ? share_of(all, golden) : 1;
    if (golden > 0 && own - product * product / golden < 0.01 * fmin(all, own))
        errors.factor = product / golden;
    free(gaps);
    return errors;
}
