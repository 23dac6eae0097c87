/* trace.h - one rank's calls beside their golden ones, with the error of every value.
 *
 * This is all that the judge sees. align.h makes one from two dumps; anything else that can pair calls and
 * measure values, such as a merge of parallel ranks, may make one too. It lives as long as its arena.
 */
#pragma once

#include <math.h>

#include "engine/model/dump.h"

/* One side of a tensor. Mean and Norm are NaN where the dump has none. */
struct profile {
    double max, min, mean, norm;
    uint64_t count;
    float roundoff; /* The unit roundoff of its dtype; 0 for integers. */
    bool has_extremes;
};

enum content { CONTENT_OTHER, CONTENT_FLOATS, CONTENT_INTEGERS };

enum gap {
    GAP_UNKNOWN,   /* Nothing to compare: no partner, no statistics, or not finite on both sides. */
    GAP_MEASURED,  /* The errors hold. */
    GAP_NONFINITE, /* On one side only. The errors are 1. */
    GAP_MASK,      /* Only one side holds mask values, or they lie elsewhere. The errors are 1. */
    GAP_COUNT,     /* The element counts differ. The errors are those of the root mean square. */
};

/* Where `error` was seen. The first four are an enum statistic. */
enum { SEEN_IN_ELEMENTS = STAT_COUNT, SEEN_IN_PEAK };

struct value_pair {
    const struct value *target, *golden; /* `golden` is NULL for a value without a partner. */
    struct profile t, g;
    /* Relative errors: an estimate for the elements, that of the norm, and that of the worst element. */
    float error, norm_error, peak_error;
    float healthy_error; /* The `error` of a second healthy run here, or negative. */
    float scale;         /* The target's profile has been divided by this loss scale. */
    float step;          /* The smallest difference that float16 can hold, or 0. */
    uint8_t content, gap, seen_in;
    bool is_mask;     /* On both sides, so only Max tells anything. */
    bool is_exact;    /* Compared element by element. */
    bool bits_differ; /* Both have checksums of one dtype, and they differ. */
};

struct call_pair {
    const struct call *target, *golden; /* `golden` is NULL for a call without a partner. */
    uint32_t first_value, value_count;  /* One for each value of the target, in order. */
    uint32_t forward;                   /* Of a backward or gradients call. */
    uint32_t parent;                    /* The module call around a forward call. */
    /* Calls that only the golden run makes, between this one and the one before. */
    uint32_t first_absent, absent_count;
    bool is_rewritten; /* Both sides have calls here that the other lacks, so the pairing is a guess. */
};

struct trace {
    const struct dump *target, *golden; /* `golden` is NULL for a run on its own. */
    struct call_pair *calls;            /* One for each op of the target, in order. */
    struct value_pair *values;
    uint32_t call_count, value_count;
    const struct call **absent; /* The golden run's forward calls that have no partner, in order. */
    uint32_t absent_count;
    double loss_scale; /* The target's over the golden run's. */
};

static inline bool value_is_output(const struct value_pair *value)
{
    return value->target->place->section >= SECTION_OUTPUT;
}

/* The side that tells what the tensor should be. */
static inline const struct profile *value_reference(const struct value_pair *value)
{
    return value->golden ? &value->g : &value->t;
}

/* The largest magnitude. */
static inline double profile_top(const struct profile *profile)
{
    return MAX(fabs(profile->max), fabs(profile->min));
}

/* The root mean square, guessed from the extremes where the norm is absent or has overflowed. */
static inline double profile_rms(const struct profile *profile)
{
    return isfinite(profile->norm) && profile->count ? profile->norm / sqrt((double)profile->count)
                                                     : profile_top(profile) / 4;
}
