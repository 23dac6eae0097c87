#include "engine/diagnose/noise.h"

void estimate_merge(struct estimate *whole, const struct estimate *part, float weight)
{
    if (part->near_miss && (!whole->near_miss || part->near_miss < whole->near_miss))
        whole->near_miss = part->near_miss;
    whole->error = MAX(whole->error, part->error * weight);
    whole->norm_error = MAX(whole->norm_error, part->norm_error * weight);
    whole->peak_error = MAX(whole->peak_error, part->peak_error * weight);
    whole->noise = MAX(whole->noise, part->noise * weight);
    whole->jump = MAX(whole->jump, part->jump * weight);
    whole->is_spoiled |= part->is_spoiled;
    whole->may_flip |= part->may_flip;
}

/* Keeps `third` the third largest number in the window, so that one or two outliers do not count. */
static void slide(float *window, size_t at, float number, float *third)
{
    bool matters = number > *third || (window[at] >= *third && *third > 0);
    float first = 0, second = 0, next = 0;

    window[at] = number;
    if (!matters)
        return;
    for (size_t i = 0; i < BACKGROUND_WINDOW; i++) {
        float below_first = MIN(first, window[i]);

        next = MAX(next, MIN(second, below_first));
        second = MAX(second, below_first);
        first = MAX(first, window[i]);
    }
    *third = next;
}

/* The norm over the largest element: the root of how many elements carry the norm. */
static double breadth_of(const struct value *value)
{
    double norm = isfinite(value->norm) ? value->norm : value_rms(value) * sqrt((double)value->form->count);
    double breadth = norm / value_top(value);

    return breadth > 1 ? breadth : 1;
}

void background_add(struct background *background, const struct value_pair *value)
{
    size_t at = background->count++ % BACKGROUND_WINDOW;
    /* The norm of a small tensor says little about that of a large one. */
    float weight = (float)MIN(breadth_of(value->golden) / sqrt(INDEPENDENT_ELEMENTS), 1);

    slide(background->errors, at, MAX(value->error, value->healthy_error), &background->error);
    slide(background->norm_errors, at, value->norm_error * weight, &background->norm_error);
    slide(background->peak_errors, at, value->peak_error, &background->peak_error);
}

void background_add_recent(struct background *background, const struct estimate *estimate, double size)
{
    size_t at = background->recent_count++ % RECENT_ESTIMATES;

    background->recent[at] = *estimate;
    background->recent_sizes[at] = size;
}

void background_merge_recent(const struct background *background, struct estimate *estimate, double size)
{
    for (size_t i = 0; i < RECENT_ESTIMATES; i++) {
        double own = method.recent_size_ratio * background->recent_sizes[i];

        estimate_merge(estimate, &background->recent[i],
                       own < size && !background->recent[i].is_spoiled ? (float)(own / size) : 1);
    }
}

/* The rounding of the call itself: of its result, of a long sum in float32, and of float16's smallest step. */
static double own_noise(const struct background *background, const struct inherited *inherited,
                        const struct value_pair *value)
{
    const struct gain *gain = &inherited->gain;
    const struct value *t = value->target, *g = value_reference(value);
    double noise = MAX(background->roundoff, method.summing_kernel * sqrt(gain->terms) * gain->factor);
    double coarse = value_pair_roundoff(value);
    float step = value_pair_step(value);

    if (gain->sums_coarsely) {
        double roundoff = MAX(coarse, inherited->sum_roundoff), stall = gain->drift * roundoff;

        noise = MAX(noise, roundoff * MIN(sqrt(gain->terms), method.coarse_terms_root) / 2);
        /* Near its stall, a sum rounds each term to nothing or to a whole step. */
        noise = MAX(noise, MIN(stall * stall / 8, 2 * method.stall_most));
    }
    /* Where both runs round to one grid, only the elements next to a step differ. */
    if (coarse > method.roundoff_most)
        noise = MAX(noise, value->golden && value_roundoff(t) == value_roundoff(g) ? sqrt(noise * coarse) : coarse);
    if (step > 0 && value_rms(g) > 0)
        noise = MAX(noise, step / value_rms(g));
    if (value->gap == GAP_COUNT) /* Some rows are others. */
        noise = MAX(
            noise, sqrt(1 - (double)MIN(t->form->count, g->form->count) / (double)MAX(t->form->count, g->form->count)));
    return noise;
}

/* The errors that a tensor may have without fault. */
struct forecast {
    double factor;        /* The part of the gain that the margin does not cover. */
    double background;    /* How much of the background error counts. */
    double seen;          /* The largest error known to go in. */
    double own, own_jump; /* What its call adds. */
    double noise, jump;
};

static struct forecast forecast_of(const struct background *background, const struct inherited *inherited,
                                   const struct value_pair *value)
{
    const struct estimate *in = &inherited->estimate;
    struct forecast forecast = {
        .factor = MAX(inherited->gain.factor / method.gain_allowed, 1),
        .background = value->is_exact && inherited->is_complete ? method.background_share_exact : 1,
        .own = own_noise(background, inherited, value),
    };

    /* A share e of the elements is off by all of its size, and if any is, then at least one. */
    if (inherited->gain.jumps) {
        double usual = sqrtf(MAX(inherited->jump_noise, background->roundoff));

        forecast.own_jump = MAX(usual, MIN(2 / sqrt((double)value->target->form->count), method.one_jump_most * usual));
    }
    forecast.seen = MAX(MAX(background->roundoff, in->error), forecast.background * background->error);
    forecast.noise = MAX(forecast.own, forecast.factor * MAX(forecast.seen, in->noise));
    forecast.jump = MAX(forecast.own_jump, forecast.factor * in->jump);
    return forecast;
}

static struct estimate estimate_after(const struct background *background, const struct estimate *in,
                                      const struct forecast *forecast, const struct value_pair *value)
{
    struct estimate estimate = value->gap != GAP_UNKNOWN ? estimate_seen(value) : *in;
    double count = (double)value->target->form->count, least = MAX(value->error, background->roundoff / 2);
    /* Gains do not compound: only what was seen is amplified for good. */
    double noise = MAX(in->noise, forecast->factor * forecast->seen), seen = MAX(least, background->error);
    double jump = forecast->own_jump;

    /* Each jump moves the mean, so a mean that is right bounds how many there were. */
    if (jump > 0 && value->gap == GAP_MEASURED)
        jump = MIN(jump, least * sqrt(MAX(count, INDEPENDENT_ELEMENTS)));
    jump = MAX(in->jump, jump);
    if (value->is_exact && count >= INDEPENDENT_ELEMENTS) {
        noise = value->error;
        jump = 0;
    } else if (value->gap == GAP_MEASURED && !value->is_mask && noise > method.unseen_noise_likely * seen) {
        noise *= count > 1 && !in->may_flip ? method.unseen_noise_fading : 1;
        noise = MIN(noise, method.unseen_noise_most * seen);
    } else if (value->gap == GAP_UNKNOWN && value->golden && !in->may_flip) {
        noise =
            MIN(noise, method.unseen_noise_likely * seen); /* Or a pass that is not compared would blind the next. */
    }
    return (struct estimate){
        estimate.error, estimate.norm_error, estimate.peak_error,          (float)MIN(MAX(noise, forecast->own), 1),
        (float)jump,    in->near_miss,       .is_spoiled = in->is_spoiled, .may_flip = in->may_flip};
}

/* Noise moves Max, Min and Norm each its own way. */
static bool is_one_factor(const struct value_pair *value)
{
    const struct value *t = value->target, *g = value->golden;

    if (value->gap != GAP_MEASURED || g->form->count < 16 || !(g->min < 0 && g->max > 0))
        return false;
    double change = t->norm / g->norm - 1, slack = fabs(change) / 4;
    return fabs(t->max / g->max - 1 - change) < slack && fabs(t->min / g->min - 1 - change) < slack;
}

/* Independent errors average out in a norm by the root of their number, down to a part that only ever adds. */
static double norm_noise(double noise, double breadth, double independent)
{
    return MAX(noise / MIN(breadth, sqrt(independent)), noise * noise / 2);
}

static double norm_floor_of(const struct background *background, const struct inherited *inherited,
                            const struct forecast *forecast, const struct value_pair *value)
{
    const struct gain *gain = &inherited->gain;
    double breadth = breadth_of(value_reference(value));
    double floor = MAX(background->roundoff / 2, forecast->background * background->norm_error);
    /* Cancellation leaves few errors to average out, and so do few columns. */
    double independent = MAX(INDEPENDENT_ELEMENTS / forecast->factor / forecast->factor, method.independent_least);
    double noise =
        norm_noise(forecast->noise, breadth, gain->columns > 0 ? MIN(2 * gain->columns, independent) : independent);

    floor = MAX(floor, MAX(inherited->estimate.norm_error * gain->degree, value->healthy_error));
    if (noise > floor)
        floor = MAX(floor, forecast->factor == 1 && is_one_factor(value) ? method.one_factor_share * noise : noise);
    /* The largest element understates the breadth, and jumps are independent enough for that to count. */
    if (forecast->jump > 0)
        floor = MAX(floor, norm_noise(forecast->jump, breadth, method.independent_jumps) / MIN(MAX(breadth / 4, 1), 2));
    /* A running sum stalls once its terms are below its own rounding. That only ever makes it smaller. */
    if (gain->drift > 0 && value->golden) {
        double lost =
            gain->drift * value_roundoff(value->target->norm < value->golden->norm ? value->target : value->golden);

        floor = MAX(floor, MIN(lost * lost / 16, method.stall_most));
    }
    return MAX(floor, method.summing_dumper * sqrt((double)value_reference(value)->form->count));
}

/* The error of a mean is scaled for a large tensor with many columns. */
static double mean_unsureness(const struct gain *gain, const struct value *value)
{
    double few_columns = gain->columns > 0 ? sqrt(INDEPENDENT_ELEMENTS / gain->columns) : 1;
    /* In a sum over rows, each row's error goes to every column. */
    double few_elements = gain->sums_coarsely ? method.few_elements_coarse : method.few_elements;

    return MAX(few_columns, value->form->count <= 4 * (uint64_t)INDEPENDENT_ELEMENTS ? few_elements : 1);
}

/* Keeps the channel whose error is furthest over its threshold. */
static void weigh(struct assessment *assessment, unsigned seen_in, double error, double floor, double margin)
{
    if (error / floor / margin > assessment->excess || assessment->floor == 0) {
        assessment->excess = (float)(error / floor / margin);
        assessment->error = (float)error;
        assessment->floor = (float)floor;
        assessment->seen_in = (uint8_t)seen_in;
    }
}

struct assessment noise_assess(const struct background *background, const struct inherited *inherited,
                               const struct value_pair *value)
{
    const struct estimate *in = &inherited->estimate;
    struct forecast forecast = forecast_of(background, inherited, value);
    double margin = value->is_exact ? method.margin_exact : method.margin;
    double norm_floor = norm_floor_of(background, inherited, &forecast, value);
    double floor = MAX(forecast.background * background->error, in->error * MAX(inherited->gain.degree / 2, 1));

    floor = MAX(floor, MAX(norm_floor, forecast.noise * (value->is_exact ? 1 : method.noise_in_statistics)));
    floor = MAX(floor, forecast.jump * (value->is_exact ? 1 : method.jumps_in_statistics));

    struct assessment assessment = {.estimate = estimate_after(background, in, &forecast, value),
                                    .scale_threshold = (float)MIN(method.margin * norm_floor, margin * floor)};
    weigh(&assessment, value->seen_in, value->error,
          value->seen_in == STAT_MEAN ? floor * mean_unsureness(&inherited->gain, value->golden) : floor, margin);
    weigh(&assessment, STAT_NORM, value->norm_error, norm_floor, method.margin);
    /* Of two channels that tell the same, the norm is the easier to read. */
    if (!value->is_exact && value->norm_error > MAX(method.margin * norm_floor, value->error / 2)) {
        assessment.error = value->norm_error;
        assessment.floor = (float)norm_floor;
        assessment.seen_in = STAT_NORM;
    }
    /* One element that crosses a discontinuity may be off by all of its size. */
    if (value->is_exact && forecast.jump == 0 && value_roundoff(value->target) <= method.roundoff_most)
        weigh(&assessment, SEEN_IN_PEAK, value->peak_error,
              MAX(floor, MAX(forecast.background * background->peak_error, in->peak_error * forecast.factor)), margin);
    return assessment;
}

struct assessment noise_assess_conversion(double roundoff, const struct value_pair *value)
{
    const struct value *t = value->target, *g = value->golden;
    struct assessment assessment = {.estimate = estimate_seen(value)};
    double top = value_pair_top(value), step = value_pair_step(value), root = sqrt((double)g->form->count);
    double summing = method.summing_weight * root, twice = method.margin_two_conversions;
    bool both_are_cast =
        value_roundoff(t) != value_roundoff(g) && MIN(value_roundoff(t), value_roundoff(g)) > method.roundoff_least;
    double margin = both_are_cast ? twice : method.margin_conversion;

    roundoff = MAX(roundoff, MAX(value_pair_roundoff(value), method.margin * value->healthy_error));
    if (value->is_exact || value->gap != GAP_MEASURED || value->is_mask) {
        weigh(&assessment, value->seen_in, value->error, roundoff, margin);
        weigh(&assessment, SEEN_IN_PEAK, value->peak_error, roundoff, margin);
    } else if (top > 0 && value_has_extremes(t)) {
        weigh(&assessment, STAT_MAX, (fabs(t->max - g->max) - step) / top, roundoff, margin);
        weigh(&assessment, STAT_MIN, (fabs(t->min - g->min) - step) / top, roundoff, margin);
        weigh(&assessment, STAT_NORM, value->norm_error, roundoff + summing, twice);
        /* The mean is rounded too, and the elements' errors average out in it. */
        if (isfinite(t->mean - g->mean))
            weigh(&assessment, STAT_MEAN, (fabs(t->mean - g->mean) - step) / (fabs(g->mean) + 2 * value_rms(g) / root),
                  roundoff + method.summing_weight_mean * summing, twice);
    }
    return assessment;
}
