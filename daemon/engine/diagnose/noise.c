#include "engine/diagnose/noise.h"

#include "engine/diagnose/measure.h"

/* An error is charged at this many times its floor. Elements give a steadier measure than statistics do. */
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
/* Where elements are compared, the errors that go in are known, and the ambient noise is only a safeguard. */
#define AMBIENT_SHARE_EXACT 0.33
/* Rounding errors are correlated along rows and columns. Jumps are less so. */
#define INDEPENDENT_ELEMENTS 64
#define INDEPENDENT_JUMPS 1024
/* Longer sums are taken in blocks. */
#define COARSE_TERMS_ROOT_MAX 32
#define STALL_MOST 0.12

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
    whole->jump = larger(whole->jump, part->jump * weight);
    whole->is_spoiled |= part->is_spoiled;
    whole->may_flip |= part->may_flip;
}

void ambient_see_dtypes(struct ambient *ambient, const struct value_pair *reading)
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

/* Errors of the elements average out in a norm by the root of how many have a say in it. */
static double say_in_norm(const struct profile *profile, double independent)
{
    double say = profile_rms(profile) * sqrt((double)profile->count) / profile_top(profile);

    return say > 1 ? MIN(say, sqrt(independent)) : 1;
}

void ambient_add(struct ambient *ambient, const struct value_pair *reading)
{
    size_t at = ambient->count++ % AMBIENT_WINDOW;

    slide(ambient->errors, at, larger(reading->error, reading->healthy_error), &ambient->error);
    /* The norm of a small tensor says little about that of a large one. */
    slide(ambient->norm_errors, at,
          reading->norm_error * (float)(say_in_norm(&reading->g, INDEPENDENT_ELEMENTS) / sqrt(INDEPENDENT_ELEMENTS)),
          &ambient->norm_error);
    slide(ambient->peak_errors, at, reading->peak_error, &ambient->peak_error);
}

void ambient_add_recent(struct ambient *ambient, const struct level *level, double size)
{
    size_t at = ambient->recent_count++ % RECENT_LEVELS;

    ambient->recent[at] = *level;
    ambient->recent[at].doubt = 0; /* Only known dataflow carries blame. */
    ambient->recent_sizes[at] = size;
}

void ambient_merge_recent(const struct ambient *ambient, struct level *level, double size)
{
    for (size_t i = 0; i < RECENT_LEVELS; i++) {
        double weight = 4 * ambient->recent_sizes[i] / size;

        level_merge(level, &ambient->recent[i], weight < 1 && !ambient->recent[i].is_spoiled ? (float)weight : 1);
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
static double own_noise(const struct ambient *ambient, const struct gain *gain, const struct value_pair *reading)
{
    const struct profile *reference = reading_reference(reading);
    double noise = MAX(ambient->roundoff, 0x1p-25 * sqrt(gain->terms) * gain->factor);

    double coarse = larger(reading->t.roundoff, reading->g.roundoff);

    if (gain->sums_coarsely)
        noise = MAX(noise, coarse * MIN(sqrt(gain->terms), COARSE_TERMS_ROOT_MAX) / 2);
    /* Where both runs round to one grid, only the elements next to a step differ. */
    if (coarse > ROUNDOFF_MOST)
        noise = MAX(noise, reading->t.roundoff == reading->g.roundoff ? sqrt(noise * coarse) : coarse);
    if (reading->step > 0 && profile_rms(reference) > 0)
        noise = MAX(noise, reading->step / profile_rms(reference));
    if (reading->gap == GAP_COUNT) /* Some rows are others. */
        noise = MAX(noise, sqrt(fabs((double)reading->t.count - (double)reading->g.count) /
                                (double)MAX(reading->t.count, reading->g.count)));
    return noise;
}

/* A share e of the elements is off by all of its size, and if any is, then at least one. */
static double own_jump(const struct ambient *ambient, const struct inflow *inflow, const struct value_pair *reading)
{
    double usual = sqrtf(larger(inflow->jump_noise, ambient->roundoff));

    return inflow->gain.jumps ? MAX(usual, MIN(2 / sqrt((double)reading->t.count), 10 * usual)) : 0;
}

static double norm_noise(double noise, const struct profile *profile, double independent)
{
    return MAX(noise / say_in_norm(profile, independent), noise * noise / 2);
}

/* The errors that a tensor may have without fault. */
struct forecast {
    double factor, ambient, seen;
    double own, own_jump; /* What its call adds. */
    double noise, jump;
};

static struct forecast forecast_of(const struct ambient *ambient, const struct inflow *inflow,
                                   const struct value_pair *reading)
{
    const struct level *in = &inflow->level;
    struct forecast forecast = {
        .factor = MAX(inflow->gain.factor / GAIN_ALLOWED, 1),
        .ambient = reading->is_exact && inflow->is_complete ? AMBIENT_SHARE_EXACT : 1,
        .own = own_noise(ambient, &inflow->gain, reading),
        .own_jump = own_jump(ambient, inflow, reading),
    };

    forecast.seen = MAX(larger(ambient->roundoff, in->error), forecast.ambient * ambient->error);
    forecast.noise = MAX(forecast.own, forecast.factor * MAX(forecast.seen, in->noise));
    forecast.jump = MAX(forecast.own_jump, forecast.factor * in->jump);
    return forecast;
}

static struct level level_after(const struct ambient *ambient, const struct level *in, const struct forecast *forecast,
                                const struct value_pair *reading)
{
    struct level level = *in;
    /* Gains do not compound: only what was seen is amplified for good. */
    double noise = MAX(in->noise, forecast->factor * forecast->seen);
    double seen = larger(larger(reading->error, ambient->error), ambient->roundoff / 2);

    level.extra = 0;
    /* Each jump moves the mean, so a mean that is right bounds how many there were. */
    double shown =
        MAX(reading->error, ambient->roundoff / 2) * MAX(sqrt((double)reading->t.count), sqrt(INDEPENDENT_ELEMENTS));
    level.jump =
        (float)MAX(in->jump, reading->gap == GAP_MEASURED ? MIN(forecast->own_jump, shown) : forecast->own_jump);
    if (reading->golden && reading->gap != GAP_UNKNOWN) {
        level.error = reading->error;
        level.norm_error = reading->norm_error;
        level.peak_error = reading->peak_error;
    }
    if (reading->is_exact && reading->t.count >= INDEPENDENT_ELEMENTS) {
        noise = reading->error;
        level.jump = 0;
    } else if (reading->gap == GAP_MEASURED && !reading->is_mask && noise > HIDDEN_NOISE_LIKELY * seen) {
        noise = MIN(noise * (reading->t.count > 1 && !in->may_flip ? HIDDEN_NOISE_FADING : 1), HIDDEN_NOISE_MAX * seen);
    }
    level.noise = (float)MIN(MAX(noise, forecast->own), 1);
    return level;
}

/* Few columns leave few errors to average out, and so does cancellation. */
static double independent_errors(const struct gain *gain, double factor)
{
    double independent = MAX(INDEPENDENT_ELEMENTS / factor / factor, 4);

    return gain->columns > 0 ? MIN(2 * gain->columns, independent) : independent;
}

/* The error of a mean is scaled for a large tensor with many columns. */
static double mean_unsureness(const struct gain *gain, const struct profile *profile)
{
    double few_columns = gain->columns > 0 ? sqrt(INDEPENDENT_ELEMENTS / gain->columns) : 1;
    /* In a sum over rows, each row's error goes to every column. */
    double few_elements = gain->sums_coarsely ? 3.2 : 1.6;

    return MAX(few_columns, profile->count <= 4 * (uint64_t)INDEPENDENT_ELEMENTS ? few_elements : 1);
}

/* A running sum stops growing once its terms are below its own rounding. That does not average out, and it only
 * ever makes the sum smaller. */
static double stall_noise(const struct gain *gain, const struct value_pair *reading)
{
    const struct profile *smaller = reading->t.norm < reading->g.norm ? &reading->t : &reading->g;
    double lost = gain->drift * smaller->roundoff;

    return MIN(lost * lost / 16, STALL_MOST);
}

/* Noise moves Max, Min and Norm each its own way. */
static bool is_one_factor(const struct value_pair *reading)
{
    const struct profile *t = &reading->t, *g = &reading->g;
    double change = t->norm / g->norm - 1;

    return reading->gap == GAP_MEASURED && g->count >= 16 && g->min < 0 && g->max > 0 &&
           fabs(t->max / g->max - 1 - change) < fabs(change) / 4 &&
           fabs(t->min / g->min - 1 - change) < fabs(change) / 4;
}

struct assessment noise_assess(const struct ambient *ambient, const struct inflow *inflow,
                               const struct value_pair *reading)
{
    const struct level *in = &inflow->level;
    const struct profile *reference = reading_reference(reading);
    struct forecast forecast = forecast_of(ambient, inflow, reading);
    double margin = reading->is_exact ? MARGIN_EXACT : MARGIN;
    double independent = independent_errors(&inflow->gain, forecast.factor);

    double norm_floor = MAX(ambient->roundoff / 2, forecast.ambient * ambient->norm_error);
    norm_floor = MAX(norm_floor, MAX(in->norm_error * inflow->gain.degree, reading->healthy_error));
    double coherence = forecast.factor == 1 && is_one_factor(reading) ? ONE_FACTOR_SHARE : 1;
    norm_floor = MAX(norm_floor, coherence * norm_noise(forecast.noise, reference, independent));
    /* The largest element understates how many have a say, and jumps are independent enough for that to count. */
    double jump_noise = norm_noise(forecast.jump, reference, INDEPENDENT_JUMPS);
    norm_floor = MAX(norm_floor, jump_noise / MIN(MAX(say_in_norm(reference, INDEPENDENT_JUMPS) / 4, 1), 2));
    norm_floor = MAX(norm_floor, stall_noise(&inflow->gain, reading));
    norm_floor = MAX(norm_floor, 0x1p-28 * sqrt((double)reference->count)); /* The dumper sums in float32. */

    double floor = MAX(norm_floor, MAX(forecast.ambient * ambient->error, in->error * MAX(inflow->gain.degree / 2, 1)));
    floor = MAX(floor, forecast.noise * (reading->is_exact ? 1 : NOISE_IN_STATISTICS));
    floor = MAX(floor, forecast.jump * (reading->is_exact ? 1 : JUMPS_IN_STATISTICS));

    struct assessment assessment = {.level = level_after(ambient, in, &forecast, reading),
                                    .scale_threshold = (float)MIN(MARGIN * norm_floor, margin * floor)};
    weigh(&assessment, reading->seen_in, reading->error,
          reading->seen_in == STAT_MEAN ? floor * mean_unsureness(&inflow->gain, reference) : floor, margin);
    weigh(&assessment, STAT_NORM, reading->norm_error, norm_floor, MARGIN);
    /* Of two channels that tell the same, the norm is the easier to read. */
    if (!reading->is_exact && reading->norm_error > MAX(MARGIN * norm_floor, reading->error / 2))
        assessment = (struct assessment){assessment.excess, reading->norm_error,        (float)norm_floor,
                                         STAT_NORM,         assessment.scale_threshold, assessment.level};
    /* One element that crosses a discontinuity may be off by all of its size. */
    if (reading->is_exact && forecast.jump == 0 && reading->t.roundoff <= ROUNDOFF_MOST)
        weigh(&assessment, SEEN_IN_PEAK, reading->peak_error,
              MAX(floor, MAX(forecast.ambient * ambient->peak_error, in->peak_error * forecast.factor)), margin);
    return assessment;
}

struct assessment noise_assess_conversion(const struct ambient *ambient, const struct value_pair *reading)
{
    const struct profile *t = &reading->t, *g = &reading->g;
    struct assessment assessment = {.level = {reading->error, reading->norm_error, reading->peak_error, .noise = 0}};
    double roundoff = larger(ambient->roundoff, larger(t->roundoff, g->roundoff)),
           top = MAX(profile_top(t), profile_top(g)), root = sqrt((double)g->count);
    double step = reading->step, summing = 0x1p-24 * root;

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
