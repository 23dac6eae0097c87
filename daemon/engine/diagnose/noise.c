#include "engine/diagnose/noise.h"

#include "engine/diagnose/measure.h"

/* An error is charged at this many times its floor. Elements give a steadier measure than statistics do. */
#define MARGIN 6.0
#define MARGIN_EXACT 5.0
#define ROUNDOFF_LEAST 0x1p-22F
/* Formats of 8 bits hold single tensors, and their noise goes only where those do. */
#define ROUNDOFF_MOST 0x1p-8F
/* Gains are rough, and the margin covers one this small. */
#define GAIN_ALLOWED 1.5
/* The part of the elements' noise that shows in an extreme or a mean. */
#define NOISE_IN_STATISTICS 0.35
/* Noise this many times the error that was seen would have shown. */
#define HIDDEN_NOISE_MAX 16
#define INDEPENDENT_ELEMENTS 64

static float larger(float a, float b)
{
    return a > b ? a : b;
}

void level_merge(struct level *whole, const struct level *part, float weight)
{
    if (part->doubt && (!whole->doubt || part->doubt < whole->doubt))
        whole->doubt = part->doubt;
    whole->error = larger(whole->error, part->error * weight);
    whole->norm_error = larger(whole->norm_error, part->norm_error * weight);
    whole->peak_error = larger(whole->peak_error, part->peak_error * weight);
    whole->noise = larger(whole->noise, part->noise * weight);
    whole->is_spoiled |= part->is_spoiled;
    whole->may_flip |= part->may_flip;
}

void ambient_see_dtypes(struct ambient *ambient, const struct reading *reading)
{
    float roundoff = larger(reading->t.roundoff, reading->g.roundoff);

    ambient->roundoff =
        larger(ambient->roundoff, roundoff > ROUNDOFF_MOST ? ROUNDOFF_LEAST : larger(roundoff, ROUNDOFF_LEAST));
}

/* One or two outliers do not count. */
static float third_largest(const float *numbers)
{
    float first = 0, second = 0, third = 0;

    for (size_t i = 0; i < AMBIENT_WINDOW; i++) {
        float below_first = MIN(first, numbers[i]), below_second = MIN(second, below_first);

        first = larger(first, numbers[i]);
        second = larger(second, below_first);
        third = larger(third, below_second);
    }
    return third;
}

static void slide(float *window, size_t at, float number, float *third)
{
    bool matters = number > *third || (window[at] >= *third && *third > 0);

    window[at] = number;
    if (matters)
        *third = third_largest(window);
}

void ambient_add(struct ambient *ambient, const struct reading *reading)
{
    size_t at = ambient->count++ % AMBIENT_WINDOW;

    slide(ambient->errors, at, larger(reading->error, reading->healthy_error), &ambient->error);
    slide(ambient->norm_errors, at, reading->norm_error, &ambient->norm_error);
    slide(ambient->peak_errors, at, reading->peak_error, &ambient->peak_error);
}

void ambient_add_recent(struct ambient *ambient, const struct level *level)
{
    struct level *slot = &ambient->recent[ambient->recent_count++ % RECENT_LEVELS];

    *slot = *level;
    slot->doubt = 0; /* Only known dataflow carries blame. */
}

void ambient_merge_recent(const struct ambient *ambient, struct level *level)
{
    for (size_t i = 0; i < RECENT_LEVELS; i++)
        level_merge(level, &ambient->recent[i], 1);
}

static void weigh(struct assessment *assessment, unsigned seen_in, double error, double floor, double margin)
{
    if (error / floor / margin > assessment->excess || assessment->floor == 0) {
        assessment->excess = (float)(error / floor / margin);
        assessment->error = (float)error;
        assessment->floor = (float)floor;
        assessment->seen_in = (uint8_t)seen_in;
    }
}

/* The rounding of the call itself: of its result, of a long sum in float32, and of float16's smallest step. */
static double own_noise(const struct ambient *ambient, const struct gain *gain, const struct reading *reading)
{
    const struct profile *reference = reading_reference(reading);
    double noise = MAX(ambient->roundoff, 0x1p-25 * sqrt(gain->terms) * gain->factor);

    double coarse = larger(reading->t.roundoff, reading->g.roundoff);

    /* Where both runs round to one grid, only the elements next to a step differ. */
    if (coarse > ROUNDOFF_MOST)
        noise = MAX(noise, reading->t.roundoff == reading->g.roundoff ? sqrt(noise * coarse) : coarse);
    if (reading->is_subnormal && profile_rms(reference) > 0)
        noise = MAX(noise, FLOAT16_STEP / profile_rms(reference));
    if (reading->gap == GAP_COUNT) /* Some rows are others. */
        noise = MAX(noise, sqrt(fabs((double)reading->t.count - (double)reading->g.count) /
                                (double)MAX(reading->t.count, reading->g.count)));
    return noise;
}

/* Errors of the elements average out in a norm, as far as many elements have a say in it. */
static double norm_noise(double noise, const struct profile *profile)
{
    double say = profile_rms(profile) * sqrt((double)profile->count) / profile_top(profile);

    return MAX(noise / (say > 1 ? MIN(say, sqrt(INDEPENDENT_ELEMENTS)) : 1), noise * noise);
}

struct assessment noise_assess(const struct ambient *ambient, const struct inflow *inflow,
                               const struct reading *reading)
{
    const struct level *in = &inflow->level;
    const struct profile *reference = reading_reference(reading);
    double factor = MAX(inflow->gain.factor / GAIN_ALLOWED, 1), least = ambient->roundoff / 2;
    double seen = larger(ambient->roundoff, larger(ambient->error, in->error));
    double own = own_noise(ambient, &inflow->gain, reading);

    if (inflow->gain.jumps)
        own = MAX(own, sqrt(larger(inflow->jump_noise, ambient->roundoff)));
    double noise = MAX(own, factor * MAX(seen, in->noise));
    double norm_floor = MAX(MAX(least, ambient->norm_error), in->norm_error * inflow->gain.degree);
    /* The dumper sums the norm in float32. */
    norm_floor = MAX(norm_floor, MAX(norm_noise(noise, reference), 0x1p-28 * sqrt((double)reference->count)));
    norm_floor = MAX(norm_floor, reading->healthy_error);
    double floor = MAX(MAX(ambient->error, in->error), norm_floor);
    floor = MAX(floor, reading->is_exact ? noise : noise * NOISE_IN_STATISTICS);

    struct assessment assessment = {.level = *in, .scale_threshold = (float)(MARGIN * norm_floor)};
    weigh(&assessment, reading->seen_in, reading->error, floor, reading->is_exact ? MARGIN_EXACT : MARGIN);
    weigh(&assessment, STAT_NORM, reading->norm_error, norm_floor, MARGIN);
    /* One element that crosses a discontinuity may be off by all of its size. */
    if (reading->is_exact && !inflow->gain.jumps && reading->t.roundoff <= ROUNDOFF_MOST)
        weigh(&assessment, SEEN_IN_PEAK, reading->peak_error,
              MAX(floor, MAX(ambient->peak_error, in->peak_error * factor)), MARGIN_EXACT);
    if (reading->is_exact && inflow->gain.jumps && reading->peak_error > 0)
        assessment.excess *= (float)MIN(1, floor * sqrt((double)reference->count));

    /* Gains do not compound: only what was seen is amplified for good. */
    double carried = MAX(MAX(own, in->noise), factor * seen);
    assessment.level.extra = 0;
    if (reading->golden && reading->gap != GAP_UNKNOWN) {
        assessment.level.error = reading->error;
        assessment.level.norm_error = reading->norm_error;
        assessment.level.peak_error = reading->peak_error;
        if (reading->is_exact && reference->count >= INDEPENDENT_ELEMENTS)
            carried = reading->error;
        else if (reading->gap != GAP_COUNT && !reading->is_mask)
            carried = MIN(carried, HIDDEN_NOISE_MAX * MAX(MAX(reading->error, ambient->error), least));
    }
    assessment.level.noise = (float)MIN(carried, 1);
    return assessment;
}

struct assessment noise_assess_conversion(const struct ambient *ambient, const struct reading *reading)
{
    const struct profile *t = &reading->t, *g = &reading->g;
    struct assessment assessment = {.level = {reading->error, reading->norm_error, reading->peak_error}};
    double roundoff = larger(ambient->roundoff, larger(t->roundoff, g->roundoff)),
           top = MAX(profile_top(t), profile_top(g)), root = sqrt((double)g->count);
    double step = reading->is_subnormal ? FLOAT16_STEP : 0, summing = 0x1p-24 * root;

    if (reading->healthy_error > 0)
        roundoff = MAX(roundoff, MARGIN * reading->healthy_error);
    /* No element moves by more than the roundoff, or by twice that if both sides were converted. */
    double margin = t->roundoff != g->roundoff && MIN(t->roundoff, g->roundoff) > ROUNDOFF_LEAST ? 2.2 : 1.2;
    if (reading->is_exact || reading->gap != GAP_MEASURED || reading->is_mask) {
        weigh(&assessment, reading->seen_in, reading->error, roundoff, margin);
        weigh(&assessment, SEEN_IN_PEAK, reading->peak_error, roundoff, margin);
    } else if (top > 0 && t->has_extremes) {
        weigh(&assessment, STAT_MAX, (fabs(t->max - g->max) - step) / top, roundoff, margin);
        weigh(&assessment, STAT_MIN, (fabs(t->min - g->min) - step) / top, roundoff, margin);
        weigh(&assessment, STAT_NORM, reading->norm_error, roundoff + summing, 2.2);
        /* The mean is rounded too, and the elements' errors average out in it. */
        if (isfinite(t->mean - g->mean))
            weigh(&assessment, STAT_MEAN,
                  (fabs(t->mean - g->mean) - step) / (fabs(g->mean) + 2 * profile_rms(g) / root),
                  roundoff + 16 * summing, 2.2);
    }
    return assessment;
}
