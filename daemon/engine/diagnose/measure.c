#include "engine/diagnose/measure.h"

#include "engine/formats/msprobe/leaf.h"

#define FLOAT16_STEP 0x1p-24F
#define FLOAT16_ROUNDOFF 0x1p-11F
#define FLOAT16_LARGE 60000.0
/* Errors are correlated along rows and columns, so a mean is no surer than that of this many elements. */
#define INDEPENDENT_ELEMENTS 64

static const struct number_format {
    struct str name;
    float roundoff;
} formats[] = {
    {STR_INIT("float32"), 0x1p-24F},
    {STR_INIT("bfloat16"), 0x1p-8F},
    {STR_INIT("float16"), 0x1p-11F},
    {STR_INIT("int"), 0},
    {STR_INIT("bool"), 0},
    {STR_INIT("uint"), 0},
    {STR_INIT("float64"), 0x1p-53F},
    {STR_INIT("float8_e5"), 0x1p-3F},
    {STR_INIT("float8"), 0x1p-4F},
    {STR_INIT("hifloat8"), 0x1p-4F},
    {STR_INIT("float4"), 0x1p-2F},
    {STR_INIT("complex64"), 0x1p-24F},
    {STR_INIT("complex32"), 0x1p-11F},
    {STR_INIT("complex128"), 0x1p-53F},
};

static const struct number_format *format_of(struct str dtype)
{
    struct str name = str_pop_last(&dtype);

    for (size_t i = 0; i < ARRAY_LEN(formats); i++)
        if (name.len >= formats[i].name.len && (name.data[0] | ' ') == formats[i].name.data[0] &&
            strncasecmp(name.data, formats[i].name.data, formats[i].name.len) == 0)
            return &formats[i];
    return NULL;
}

static bool read_statistic(const struct pyval *value, double *number)
{
    *number = NAN;
    if (value->kind == PY_FLOAT)
        *number = value->number;
    else if (value->kind == PY_BOOL)
        *number = (double)value->integer;
    else
        return value->kind != PY_NONE && pyval_loose_number(value, number);
    return true;
}

static enum content read_profile(const struct value *value, struct profile *profile)
{
    const struct number_format *format = value->form->kind == VALUE_TENSOR ? format_of(value->form->dtype_label) : NULL;

    if (!format)
        return CONTENT_OTHER;
    profile->count = value->form->count;
    profile->roundoff = format->roundoff;
    bool has_max = read_statistic(LEAF_STATISTIC(value, STAT_MAX), &profile->max);
    profile->has_extremes = read_statistic(LEAF_STATISTIC(value, STAT_MIN), &profile->min) && has_max;
    read_statistic(LEAF_STATISTIC(value, STAT_MEAN), &profile->mean);
    read_statistic(LEAF_STATISTIC(value, STAT_NORM), &profile->norm);
    return format->roundoff > 0 ? CONTENT_FLOATS : CONTENT_INTEGERS;
}

bool profile_is_mask(const struct profile *profile)
{
    return (profile->min <= -MASK_MAGNITUDE && profile->max < -profile->min / 50) ||
           (profile->max > 1e30 && profile->max < INFINITY && profile->min > -profile->max / 1e20);
}

bool profile_is_nonfinite(const struct profile *profile)
{
    return profile->has_extremes && (isnan(profile->max) || isnan(profile->min) || profile->max == INFINITY);
}

static void set_total_gap(struct value_pair *value, enum gap gap)
{
    value->gap = (uint8_t)gap;
    value->error = value->norm_error = 1;
}

static void offer(struct value_pair *value, enum statistic statistic, double difference, double scale)
{
    /* A statistic that is absent or has overflowed fails this test. */
    if (!(difference > 0 && difference < INFINITY && scale > 0))
        return;
    float error = (float)MIN(difference / scale, 1);
    if (statistic == STAT_NORM)
        value->norm_error = error;
    if (error > value->error || (statistic == STAT_NORM && error == value->error)) {
        value->error = error;
        value->seen_in = (uint8_t)statistic;
    }
}

static void measure_statistics(struct value_pair *value)
{
    const struct profile *t = &value->t, *g = &value->g;
    double step = value->step, top = MAX(profile_top(t), profile_top(g));
    double root = sqrt((double)g->count), norm = MAX(t->norm, g->norm);

    offer(value, STAT_MAX, fabs(t->max - g->max) - step, 2 * top);
    offer(value, STAT_MIN, fabs(t->min - g->min) - step, 2 * top);
    if (!isfinite(t->norm) || !isfinite(g->norm))
        return;
    offer(value, STAT_MEAN, fabs(t->mean - g->mean) - step,
          fabs(g->mean) + 2 * norm / root / MIN(root, sqrt(INDEPENDENT_ELEMENTS)));
    offer(value, STAT_NORM, fabs(t->norm - g->norm) - step * root, norm);
}

/* True if masks settle the value pair. */
static bool measure_masks(struct value_pair *value)
{
    const struct profile *t = &value->t, *g = &value->g;
    bool target_masks = profile_is_mask(t), golden_masks = profile_is_mask(g);

    if (target_masks && golden_masks) {
        double top = MAX(fabs(t->max), fabs(g->max));

        value->is_mask = true;
        /* The largest score may be near zero by chance, and a softmax feels only absolute errors. */
        if (top < FLOAT16_LARGE)
            offer(value, STAT_MAX, fabs(t->max - g->max), 2 * MAX(top, 0.25));
        return true;
    }
    /* Ordinary numbers may lie on either side of the mask's threshold. */
    if (target_masks == golden_masks || MAX(profile_top(t), profile_top(g)) < 8 * MIN(profile_top(t), profile_top(g)))
        return false;
    set_total_gap(value, t->min == -INFINITY || g->min == -INFINITY ? GAP_NONFINITE : GAP_MASK);
    return true;
}

static void measure_floats(struct value_pair *value)
{
    const struct profile *t = &value->t, *g = &value->g;
    bool target_bad = profile_is_nonfinite(t), golden_bad = profile_is_nonfinite(g);

    if (target_bad && golden_bad) {
        value->gap = GAP_UNKNOWN;
    } else if (target_bad || golden_bad) {
        set_total_gap(value, GAP_NONFINITE);
    } else if (t->count != g->count) {
        value->gap = GAP_COUNT;
        value->is_mask = profile_is_mask(t) || profile_is_mask(g);
        if (!value->is_mask)
            offer(value, STAT_NORM, fabs(profile_rms(t) - profile_rms(g)), MAX(profile_rms(t), profile_rms(g)));
    } else if (!measure_masks(value)) {
        measure_statistics(value);
    }
}

static void measure_integers(struct value_pair *value)
{
    const struct profile *t = &value->t, *g = &value->g;

    if (t->count != g->count) {
        value->gap = GAP_COUNT;
    } else if (t->max != g->max || t->min != g->min) {
        value->error = 1;
        value->seen_in = t->max != g->max ? STAT_MAX : STAT_MIN;
    } else if (fabs(t->mean - g->mean) > 1e-5 * profile_top(g)) { /* Older dumps have it, as a float. */
        value->error = 1;
        value->seen_in = STAT_MEAN;
    }
}

void value_pair_measure(struct value_pair *value, const struct value *target, const struct value *golden)
{
    value_pair_measure_scaled(value, target, golden, 1);
}

void value_pair_measure_scaled(struct value_pair *value, const struct value *target, const struct value *golden,
                               double scale)
{
    struct profile *t = &value->t;

    *value = (struct value_pair){.target = target, .golden = golden, .healthy_error = -1, .scale = (float)scale};
    value->content = (uint8_t)read_profile(target, t);
    if (scale != 1)
        *t = (struct profile){t->max / scale, t->min / scale, t->mean / scale, t->norm / scale,
                              t->count,       t->roundoff,    t->has_extremes};
    value->step = t->roundoff == FLOAT16_ROUNDOFF ? FLOAT16_STEP / value->scale : 0;
    if (!golden || value->content == CONTENT_OTHER)
        return;
    /* A mask of booleans against one of floats, or a tensor against None, is a difference of structure. */
    if (read_profile(golden, &value->g) != value->content) {
        value->golden = NULL;
        return;
    }
    if (value->g.roundoff == FLOAT16_ROUNDOFF)
        value->step = MAX(value->step, FLOAT16_STEP);
    value->bits_differ = scale == 1 && value_checksum(target).len && value_checksum(golden).len &&
                         !str_equal(value_checksum(target), value_checksum(golden)) &&
                         str_equal(target->form->dtype_label, golden->form->dtype_label);
    if (!value->t.has_extremes || !value->g.has_extremes) {
        if (value->t.count != value->g.count)
            value->gap = GAP_COUNT;
        else if (value_checksum(target).len && value_checksum(golden).len &&
                 str_equal(target->form->dtype_label, golden->form->dtype_label))
            value->gap = GAP_MEASURED;
        return;
    }
    value->gap = GAP_MEASURED;
    if (value->content == CONTENT_FLOATS)
        measure_floats(value);
    else
        measure_integers(value);
}
