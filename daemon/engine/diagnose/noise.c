#include "engine/diagnose/noise.h"

#include "engine/measure/value_pair.h"

/* An error is reported at this many times its floor. Elements give a steadier measure than statistics do. */
#define MARGIN 6.0
#define MARGIN_EXACT 5.0
/* Kernels in float32 are right to a few units in the last place, and each library to another few. */
#define ROUNDOFF_LEAST 0x1p-20F
/* Formats of 8 bits hold single tensors, and their noise goes only where those do. */
#define ROUNDOFF_MOST 0x1p-8F
/* Gains are rough, and the margin covers one this small. */
#define GAIN_ALLOWED 1.5
/* The part of the elements' noise that shows in an extreme or a mean. */
#define NOISE_IN_STATISTICS 0.35
#define JUMPS_IN_STATISTICS 0.7
/* The part of it that could pass for a change of the whole tensor by one factor. */
#define ONE_FACTOR_SHARE 0.5
/* Noise of more than a few times what is seen would show, so it fades with each tensor in which it does not. */
#define HIDDEN_NOISE_MAX 16
#define HIDDEN_NOISE_LIKELY 4
#define HIDDEN_NOISE_FADING 0.75
/* Where elements are compared, the errors that go in are known, and the background noise is only a safeguard. */
#define BACKGROUND_SHARE_EXACT 0.33
/* Rounding errors are correlated along rows and columns. Jumps are less so. */
#define INDEPENDENT_JUMPS 1024
/* Longer sums are taken in blocks. */
#define COARSE_TERMS_ROOT_MAX 32
#define STALL_MOST 0.12

static float larger(float a, float b)
{
    return a > b ? a : b;
}

void estimate_merge(struct estimate *whole, const struct estimate *part, float weight)
{
    if (part->near_miss && (!whole->near_miss || part->near_miss < whole->near_miss))
        whole->near_miss = part->near_miss;
    whole->error = larger(whole->error, part->error * weight);
    whole->norm_error = larger(whole->norm_error, part->norm_error * weight);
    whole->peak_error = larger(whole->peak_error, part->peak_error * weight);
    whole->noise = larger(whole->noise, part->noise * weight);
    whole->jump = larger(whole->jump, part->jump * weight);
    whole->is_spoiled |= part->is_spoiled;
    whole->may_flip |= part->may_flip;
}

void background_see_dtypes(struct background *background, const struct value_pair *value)
{
    float roundoff = value_pair_roundoff(value);

    background->roundoff =
        larger(background->roundoff, roundoff > ROUNDOFF_MOST ? ROUNDOFF_LEAST : larger(roundoff, ROUNDOFF_LEAST));
}

/* One or two outliers do not count. */
static float third_largest(const float *numbers)
{
    float first = 0, second = 0, third = 0;

    for (size_t i = 0; i < BACKGROUND_WINDOW; i++) {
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

/* Errors of the elements average out in a norm by the root of how many have a say in it. */
static double say_in_norm(const struct value *profile, double independent)
{
    double say = value_rms(profile) * sqrt((double)profile->form->count) / value_top(profile);

    return say > 1 ? MIN(say, sqrt(independent)) : 1;
}

void background_add(struct background *background, const struct value_pair *value)
{
    size_t at = background->count++ % BACKGROUND_WINDOW;

    slide(background->errors, at, larger(value->error, value->healthy_error), &background->error);
    /* The norm of a small tensor says little about that of a large one. */
    slide(background->norm_errors, at,
          value->norm_error * (float)(say_in_norm(value->golden, INDEPENDENT_ELEMENTS) / sqrt(INDEPENDENT_ELEMENTS)),
          &background->norm_error);
    slide(background->peak_errors, at, value->peak_error, &background->peak_error);
}

void background_add_recent(struct background *background, const struct estimate *estimate, double size)
{
    size_t at = background->recent_count++ % RECENT_OUTPUTS;

    background->recent[at] = *estimate;
    background->recent[at].near_miss = 0; /* Only known dataflow carries blame. */
    background->recent_sizes[at] = size;
}

void background_merge_recent(const struct background *background, struct estimate *estimate, double size)
{
    for (size_t i = 0; i < RECENT_OUTPUTS; i++) {
        double weight = 4 * background->recent_sizes[i] / size;

        estimate_merge(estimate, &background->recent[i],
                       weight < 1 && !background->recent[i].is_spoiled ? (float)weight : 1);
    }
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
static double own_noise(const struct background *background, const struct gain *gain, const struct value_pair *value)
{
    const struct value *reference = value_reference(value);
    double noise = MAX(background->roundoff, 0x1p-25 * sqrt(gain->terms) * gain->factor);

    double coarse = value_pair_roundoff(value);

    if (gain->sums_coarsely)
        noise = MAX(noise, coarse * MIN(sqrt(gain->terms), COARSE_TERMS_ROOT_MAX) / 2);
    /* Where both runs round to one grid, only the elements next to a step differ. */
    if (coarse > ROUNDOFF_MOST)
        noise = MAX(noise, value->golden && value_roundoff(value->target) == value_roundoff(value->golden)
                               ? sqrt(noise * coarse)
                               : coarse);
    if (value_pair_step(value) > 0 && value_rms(reference) > 0)
        noise = MAX(noise, value_pair_step(value) / value_rms(reference));
    if (value->gap == GAP_COUNT) /* Some rows are others. */
        noise = MAX(noise, sqrt(fabs((double)value->target->form->count - (double)value->golden->form->count) /
                                (double)MAX(value->target->form->count, value->golden->form->count)));
    return noise;
}

/* A share e of the elements is off by all of its size, and if any is, then at least one. */
static double own_jump(const struct background *background, const struct inherited *inherited,
                       const struct value_pair *value)
{
    double usual = sqrtf(larger(inherited->jump_noise, background->roundoff));

    return inherited->gain.jumps ? MAX(usual, MIN(2 / sqrt((double)value->target->form->count), 10 * usual)) : 0;
}

static double norm_noise(double noise, const struct value *profile, double independent)
{
    return MAX(noise / say_in_norm(profile, independent), noise * noise / 2);
}

/* The errors that a tensor may have without fault. */
struct forecast {
    double factor, background, seen;
    double own, own_jump; /* What its call adds. */
    double noise, jump;
};

static struct forecast forecast_of(const struct background *background, const struct inherited *inherited,
                                   const struct value_pair *value)
{
    const struct estimate *in = &inherited->estimate;
    struct forecast forecast = {
        .factor = MAX(inherited->gain.factor / GAIN_ALLOWED, 1),
        .background = value->is_exact && inherited->is_complete ? BACKGROUND_SHARE_EXACT : 1,
        .own = own_noise(background, &inherited->gain, value),
        .own_jump = own_jump(background, inherited, value),
    };

    forecast.seen = MAX(larger(background->roundoff, in->error), forecast.background * background->error);
    forecast.noise = MAX(forecast.own, forecast.factor * MAX(forecast.seen, in->noise));
    forecast.jump = MAX(forecast.own_jump, forecast.factor * in->jump);
    return forecast;
}

static struct estimate estimate_after(const struct background *background, const struct estimate *in,
                                      const struct forecast *forecast, const struct value_pair *value)
{
    struct estimate estimate = *in;
    /* Gains do not compound: only what was seen is amplified for good. */
    double noise = MAX(in->noise, forecast->factor * forecast->seen);
    double seen = larger(larger(value->error, background->error), background->roundoff / 2);

    estimate.extra = 0;
    /* Each jump moves the mean, so a mean that is right bounds how many there were. */
    double shown = MAX(value->error, background->roundoff / 2) *
                   MAX(sqrt((double)value->target->form->count), sqrt(INDEPENDENT_ELEMENTS));
    estimate.jump =
        (float)MAX(in->jump, value->gap == GAP_MEASURED ? MIN(forecast->own_jump, shown) : forecast->own_jump);
    if (value->golden && value->gap != GAP_UNKNOWN) {
        estimate.error = value->error;
        estimate.norm_error = value->norm_error;
        estimate.peak_error = value->peak_error;
    }
    if (value->is_exact && value->target->form->count >= INDEPENDENT_ELEMENTS) {
        noise = value->error;
        estimate.jump = 0;
    } else if (value->gap == GAP_MEASURED && !value->is_mask && noise > HIDDEN_NOISE_LIKELY * seen) {
        noise = MIN(noise * (value->target->form->count > 1 && !in->may_flip ? HIDDEN_NOISE_FADING : 1),
                    HIDDEN_NOISE_MAX * seen);
    }
    estimate.noise = (float)MIN(MAX(noise, forecast->own), 1);
    return estimate;
}

/* Few columns leave few errors to average out, and so does cancellation. */
static double independent_errors(const struct gain *gain, double factor)
{
    double independent = MAX(INDEPENDENT_ELEMENTS / factor / factor, 4);

    return gain->columns > 0 ? MIN(2 * gain->columns, independent) : independent;
}

/* The error of a mean is scaled for a large tensor with many columns. */
static double mean_unsureness(const struct gain *gain, const struct value *profile)
{
    double few_columns = gain->columns > 0 ? sqrt(INDEPENDENT_ELEMENTS / gain->columns) : 1;
    /* In a sum over rows, each row's error goes to every column. */
    double few_elements = gain->sums_coarsely ? 3.2 : 1.6;

    return MAX(few_columns, profile->form->count <= 4 * (uint64_t)INDEPENDENT_ELEMENTS ? few_elements : 1);
}

/* A running sum stops growing once its terms are below its own rounding. That does not average out, and it only
 * ever makes the sum smaller. */
static double stall_noise(const struct gain *gain, const struct value_pair *value)
{
    if (!value->golden)
        return 0;
    const struct value *smaller = value->target->norm < value->golden->norm ? value->target : value->golden;
    double lost = gain->drift * value_roundoff(smaller);

    return MIN(lost * lost / 16, STALL_MOST);
}

/* Noise moves Max, Min and Norm each its own way. */
static bool is_one_factor(const struct value_pair *value)
{
    const struct value *t = value->target, *g = value_reference(value);
    double change = t->norm / g->norm - 1;

    return value->gap == GAP_MEASURED && g->form->count >= 16 && g->min < 0 && g->max > 0 &&
           fabs(t->max / g->max - 1 - change) < fabs(change) / 4 &&
           fabs(t->min / g->min - 1 - change) < fabs(change) / 4;
}

struct assessment noise_assess(const struct background *background, const struct inherited *inherited,
                               const struct value_pair *value)
{
    const struct estimate *in = &inherited->estimate;
    const struct value *reference = value_reference(value);
    struct forecast forecast = forecast_of(background, inherited, value);
    double margin = value->is_exact ? MARGIN_EXACT : MARGIN;
    double independent = independent_errors(&inherited->gain, forecast.factor);

    double norm_floor = MAX(background->roundoff / 2, forecast.background * background->norm_error);
    norm_floor = MAX(norm_floor, MAX(in->norm_error * inherited->gain.degree, value->healthy_error));
    double coherence = forecast.factor == 1 && is_one_factor(value) ? ONE_FACTOR_SHARE : 1;
    norm_floor = MAX(norm_floor, coherence * norm_noise(forecast.noise, reference, independent));
    /* The largest element understates how many have a say, and jumps are independent enough for that to count. */
    double jump_noise = norm_noise(forecast.jump, reference, INDEPENDENT_JUMPS);
    norm_floor = MAX(norm_floor, jump_noise / MIN(MAX(say_in_norm(reference, INDEPENDENT_JUMPS) / 4, 1), 2));
    norm_floor = MAX(norm_floor, stall_noise(&inherited->gain, value));
    norm_floor = MAX(norm_floor, 0x1p-28 * sqrt((double)reference->form->count)); /* The dumper sums in float32. */

    double floor =
        MAX(norm_floor, MAX(forecast.background * background->error, in->error * MAX(inherited->gain.degree / 2, 1)));
    floor = MAX(floor, forecast.noise * (value->is_exact ? 1 : NOISE_IN_STATISTICS));
    floor = MAX(floor, forecast.jump * (value->is_exact ? 1 : JUMPS_IN_STATISTICS));

    struct assessment assessment = {.estimate = estimate_after(background, in, &forecast, value),
                                    .scale_threshold = (float)MIN(MARGIN * norm_floor, margin * floor)};
    weigh(&assessment, value->seen_in, value->error,
          value->seen_in == STAT_MEAN ? floor * mean_unsureness(&inherited->gain, reference) : floor, margin);
    weigh(&assessment, STAT_NORM, value->norm_error, norm_floor, MARGIN);
    /* Of two channels that tell the same, the norm is the easier to read. */
    if (!value->is_exact && value->norm_error > MAX(MARGIN * norm_floor, value->error / 2))
        assessment = (struct assessment){assessment.excess, value->norm_error,          (float)norm_floor,
                                         STAT_NORM,         assessment.scale_threshold, assessment.estimate};
    /* One element that crosses a discontinuity may be off by all of its size. */
    if (value->is_exact && forecast.jump == 0 && value_roundoff(value->target) <= ROUNDOFF_MOST)
        weigh(&assessment, SEEN_IN_PEAK, value->peak_error,
              MAX(floor, MAX(forecast.background * background->peak_error, in->peak_error * forecast.factor)), margin);
    return assessment;
}

struct assessment noise_assess_conversion(const struct background *background, const struct value_pair *value)
{
    const struct value *t = value->target, *g = value->golden;
    struct assessment assessment = {.estimate = {value->error, value->norm_error, value->peak_error, .noise = 0}};
    double roundoff = larger(background->roundoff, larger(value_roundoff(t), value_roundoff(g))),
           top = MAX(value_top(t), value_top(g)), root = sqrt((double)g->form->count);
    double step = value_pair_step(value), summing = 0x1p-24 * root;

    if (value->healthy_error > 0)
        roundoff = MAX(roundoff, MARGIN * value->healthy_error);
    /* No element moves by more than the roundoff, or by twice that if both sides were converted. */
    double margin = value_roundoff(t) != value_roundoff(g) && MIN(value_roundoff(t), value_roundoff(g)) > ROUNDOFF_LEAST
                        ? 2.2
                        : 1.2;
    if (value->is_exact || value->gap != GAP_MEASURED || value->is_mask) {
        weigh(&assessment, value->seen_in, value->error, roundoff, margin);
        weigh(&assessment, SEEN_IN_PEAK, value->peak_error, roundoff, margin);
    } else if (top > 0 && value_has_extremes(t)) {
        weigh(&assessment, STAT_MAX, (fabs(t->max - g->max) - step) / top, roundoff, margin);
        weigh(&assessment, STAT_MIN, (fabs(t->min - g->min) - step) / top, roundoff, margin);
        weigh(&assessment, STAT_NORM, value->norm_error, roundoff + summing, 2.2);
        /* The mean is rounded too, and the elements' errors average out in it. */
        if (isfinite(t->mean - g->mean))
            weigh(&assessment, STAT_MEAN, (fabs(t->mean - g->mean) - step) / (fabs(g->mean) + 2 * value_rms(g) / root),
                  roundoff + 16 * summing, 2.2);
    }
    return assessment;
}
