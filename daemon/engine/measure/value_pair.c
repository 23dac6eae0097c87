#include "engine/measure/value_pair.h"

#include "engine/tensor/metrics.h"

/* Masks are made of the dtype's minimum, of -inf, or of a constant from -1e4 down. */
#define MASK_MAGNITUDE 9000.0
#define FLOAT16_LARGE 60000.0

static bool is_huge(double number)
{
    return number > 1e30 && number < INFINITY;
}

bool is_mask_number(double number)
{
    return number <= -MASK_MAGNITUDE || is_huge(number);
}

bool value_is_mask(const struct value *value)
{
    return (value->min <= -MASK_MAGNITUDE && value->max < -value->min / 50) ||
           (is_huge(value->max) && value->min > -value->max / 1e20);
}

static enum content content_of(const struct value *value)
{
    return value->form->dtype == DTYPE_UNKNOWN ? CONTENT_OTHER
           : value_roundoff(value) > 0         ? CONTENT_FLOATS
                                               : CONTENT_INTEGERS;
}

static void set_total_gap(struct value_pair *pair, enum gap gap)
{
    pair->gap = (uint8_t)gap;
    pair->error = pair->norm_error = 1;
}

static void offer(struct value_pair *pair, enum statistic statistic, double difference, double scale)
{
    /* A statistic that is absent or has overflowed fails this test. */
    if (!(difference > 0 && difference < INFINITY && scale > 0))
        return;
    float error = (float)MIN(difference / scale, 1);
    if (statistic == STAT_NORM)
        pair->norm_error = error;
    if (error > pair->error || (statistic == STAT_NORM && error == pair->error)) {
        pair->error = error;
        pair->seen_in = (uint8_t)statistic;
    }
}

static void measure_statistics(struct value_pair *pair, const struct value *t, const struct value *g)
{
    double step = value_pair_step(pair), top = value_pair_top(pair);
    double root = sqrt((double)g->form->count), norm = MAX(t->norm, g->norm);

    offer(pair, STAT_MAX, fabs(t->max - g->max) - step, 2 * top);
    offer(pair, STAT_MIN, fabs(t->min - g->min) - step, 2 * top);
    if (!isfinite(t->norm) || !isfinite(g->norm))
        return;
    offer(pair, STAT_MEAN, fabs(t->mean - g->mean) - step,
          fabs(g->mean) + 2 * norm / root / MIN(root, sqrt(INDEPENDENT_ELEMENTS)));
    double gap = fabs(t->norm - g->norm), loss = value_norm_loss(g), roundoff = value_pair_roundoff(pair);
    /* Within what the dumper's own sum can lose, the norm counts only as far as both extremes have moved its way. */
    if (loss > roundoff / 4 && gap < (loss + 2 * roundoff) * norm) {
        double sign = t->norm > g->norm ? 1 : -1;
        double moved = fmin(sign * (fabs(t->max) - fabs(g->max)) / fabs(g->max),
                            sign * (fabs(t->min) - fabs(g->min)) / fabs(g->min));

        gap = fmin(gap, 2 * fmax(moved, 0) * norm);
    }
    offer(pair, STAT_NORM, gap - step * root, norm);
}

static void measure_floats(struct value_pair *pair, const struct value *t, const struct value *g)
{
    int masks = value_is_mask(t) + value_is_mask(g), nonfinite = value_is_nonfinite(t) + value_is_nonfinite(g);

    if (nonfinite == 2) {
        pair->gap = GAP_UNKNOWN;
    } else if (nonfinite) {
        set_total_gap(pair, GAP_NONFINITE);
    } else if (t->form->count != g->form->count) {
        pair->gap = GAP_COUNT;
        pair->is_mask = masks > 0;
        if (!masks)
            offer(pair, STAT_NORM, fabs(value_rms(t) - value_rms(g)), MAX(value_rms(t), value_rms(g)));
    } else if (masks == 2) {
        double top = MAX(fabs(t->max), fabs(g->max));

        pair->is_mask = true;
        /* The largest score may be near zero by chance, and a softmax feels only absolute errors. */
        if (top < FLOAT16_LARGE)
            offer(pair, STAT_MAX, fabs(t->max - g->max), 2 * MAX(top, 0.25));
    } else if (masks && value_pair_top(pair) >= 8 * MIN(value_top(t), value_top(g))) {
        /* Had the sizes been near each other, ordinary numbers would merely lie on either side of MASK_MAGNITUDE. */
        set_total_gap(pair, t->min == -INFINITY || g->min == -INFINITY ? GAP_NONFINITE : GAP_MASK);
    } else {
        measure_statistics(pair, t, g);
    }
}

static void measure_integers(struct value_pair *pair, const struct value *t, const struct value *g)
{
    bool mean_differs = fabs(t->mean - g->mean) > 1e-5 * value_top(g); /* Older dumps have it, as a float. */

    if (t->form->count != g->form->count) {
        pair->gap = GAP_COUNT;
    } else if (t->max != g->max || t->min != g->min || mean_differs) {
        pair->error = 1;
        pair->seen_in = t->max != g->max ? STAT_MAX : t->min != g->min ? STAT_MIN : STAT_MEAN;
    }
}

static void measure(struct value_pair *pair, const struct value *t, const struct value *g, float scale)
{
    *pair = (struct value_pair){.target = t,
                                .healthy_error = -1,
                                .scale = scale,
                                .content = (uint8_t)content_of(t),
                                .is_output = t->place->section >= SECTION_OUTPUT};
    /* A mask of booleans against one of floats, or a tensor against None, is a difference of structure. */
    pair->golden = g && pair->content == content_of(g) ? g : NULL;
    if (!pair->golden || pair->content == CONTENT_OTHER)
        return;
    bool has_checksums =
        value_checksum(t).len && value_checksum(g).len && str_equal(t->form->dtype_label, g->form->dtype_label);
    pair->bits_differ = has_checksums && scale == 1 && !str_equal(value_checksum(t), value_checksum(g));
    if (!value_has_extremes(t) || !value_has_extremes(g)) {
        pair->gap = t->form->count != g->form->count ? GAP_COUNT : has_checksums ? GAP_MEASURED : GAP_UNKNOWN;
        return;
    }
    pair->gap = GAP_MEASURED;
    if (pair->content == CONTENT_FLOATS)
        measure_floats(pair, t, g);
    else
        measure_integers(pair, t, g);
}

void value_pair_measure(struct value_pair *pair, const struct value *target, const struct value *golden)
{
    measure(pair, target, golden, 1);
}

void value_pair_measure_scaled(struct value_pair *pair, struct arena *arena, const struct value *target,
                               const struct value *golden, double scale)
{
    struct value *unscaled = scale == 1 ? NULL : arena_copy(arena, target, sizeof *target);

    for (size_t i = 0; unscaled && i < STAT_COUNT; i++)
        unscaled->stats[i] /= scale;
    measure(pair, unscaled ? unscaled : target, golden, (float)scale);
}

struct masking {
    double top; /* The largest magnitude that is not masked. */
    bool differs;
};

static void clear_masked(void *context, double *t, double *g, size_t count)
{
    struct masking *masking = context;

    for (size_t i = 0; i < count; i++) {
        masking->differs |= is_mask_number(t[i]) != is_mask_number(g[i]);
        if (is_mask_number(t[i]) || is_mask_number(g[i]))
            t[i] = g[i] = 0;
        masking->top = MAX(MAX(fabs(t[i]), fabs(g[i])), masking->top);
    }
}

static float share(double part, double whole)
{
    return part > 0 && whole > 0 ? (float)MIN(part / whole, 1) : 0;
}

bool value_pair_measure_elements(struct value_pair *pair, const struct meter *meter, const struct tensor *target,
                                 const struct tensor *golden, struct error *err)
{
    bool skips_masks = pair->is_mask && pair->scale == 1;
    struct masking masking = {skips_masks ? 0 : value_pair_top(pair), false};
    struct difference difference;
    struct sums *sums = &difference.sums;

    if (!(skips_masks ? tensors_visit(meter, target, golden, clear_masked, &masking, &difference, err)
                      : tensors_measure(meter, target, golden, NULL, &difference, err)))
        return false;
    if (pair->scale != 1) {
        sums->target_square /= (double)pair->scale * pair->scale;
        sums->error_square = MAX(sums->target_square - 2 * sums->product / pair->scale + sums->golden_square, 0);
        sums->max_error = 0;
    }
    double step = value_pair_step(pair), steps = step * sqrt((double)difference.count);
    double target_norm = sqrt(sums->target_square), golden_norm = sqrt(sums->golden_square);
    double norm = MAX(target_norm, golden_norm);

    pair->gap = GAP_MEASURED;
    pair->is_exact = true;
    pair->seen_in = SEEN_IN_ELEMENTS;
    if (difference.nonfinite_differs || masking.differs) {
        set_total_gap(pair, pair->is_mask ? GAP_MASK : GAP_NONFINITE);
        pair->peak_error = 1;
    } else if (pair->content == CONTENT_INTEGERS) {
        pair->error = sums->max_error > 0 ? 1 : 0;
    } else {
        pair->error = share(sqrt(sums->error_square) - steps / 2, norm);
        pair->norm_error = share(fabs(target_norm - golden_norm) - steps, norm);
        pair->peak_error = share(sums->max_error - step, 2 * (value_has_extremes(pair->target) ? masking.top : norm));
        if (difference.imaginary_differs && sums->error_square == 0) /* Only real parts are summed. */
            pair->error = 1;
    }
    return true;
}
