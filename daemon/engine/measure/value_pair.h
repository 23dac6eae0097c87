/* value_pair.h - a value beside its golden one, with the relative error between them, from statistics or elements. */
#pragma once

#include "engine/model/value.h"

struct error;
struct meter;
struct tensor;

/* Errors are correlated along rows and columns, so a mean is no surer than that of this many elements. */
enum { INDEPENDENT_ELEMENTS = 64 };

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

/* A rank has up to a million of these. */
struct value_pair {
    const struct value *target, *golden; /* `golden` is NULL for a value without a partner. */
    /* Relative errors: an estimate for the elements, that of the norm, and that of the worst element. */
    float error, norm_error, peak_error;
    float healthy_error; /* The `error` of a second healthy run here, or negative. */
    float scale;         /* The statistics of `target` have been divided by this loss scale, and its file has not. */
    uint8_t content, gap, seen_in;
    bool is_mask : 1;     /* On both sides, so only Max tells anything. */
    bool is_exact : 1;    /* Compared element by element. */
    bool bits_differ : 1; /* Both have checksums of one dtype, and they differ. */
    bool is_output : 1;   /* A result or a gradient, and no argument or parameter. */
};

/* Fills the pair from statistics and checksums. `golden` may be NULL. */
void value_pair_measure(struct value_pair *pair, const struct value *target, const struct value *golden);

/* The same for a target that is `scale` times too large on purpose. The pair gets a copy of it, in `arena`. */
void value_pair_measure_scaled(struct value_pair *pair, struct arena *arena, const struct value *target,
                               const struct value *golden, double scale);

/* Replaces the errors with those of the elements. The shapes must agree. */
bool value_pair_measure_elements(struct value_pair *pair, const struct meter *meter, const struct tensor *target,
                                 const struct tensor *golden, struct error *err);

/* Leaves it uncompared. It keeps its golden value, which still shows where later tensors came from. */
static inline void value_pair_set_aside(struct value_pair *pair)
{
    pair->gap = GAP_UNKNOWN;
    pair->error = pair->norm_error = pair->peak_error = 0;
    pair->bits_differ = false;
}

/* The side that tells what the tensor should be. */
static inline const struct value *value_reference(const struct value_pair *pair)
{
    return pair->golden ? pair->golden : pair->target;
}

/* The unit roundoff of the coarser side. */
static inline float value_pair_roundoff(const struct value_pair *pair)
{
    return MAX(value_roundoff(pair->target), value_roundoff(value_reference(pair)));
}

/* The largest magnitude on either side. */
static inline double value_pair_top(const struct value_pair *pair)
{
    return MAX(value_top(pair->target), value_top(value_reference(pair)));
}

/* The smallest difference that float16 can hold, or 0 if neither side has that dtype. */
static inline float value_pair_step(const struct value_pair *pair)
{
    float step = pair->target->form->dtype == DTYPE_FLOAT16 ? 0x1p-24F / pair->scale : 0;

    return pair->golden && pair->golden->form->dtype == DTYPE_FLOAT16 ? MAX(step, 0x1p-24F) : step;
}

/* Whether it is one of the huge numbers that hide positions from a softmax. */
bool is_mask_number(double number);
/* Whether a tensor's extremes show such numbers. */
bool value_is_mask(const struct value *value);

/* NaN, or an infinity that is no mask value. */
static inline bool value_is_nonfinite(const struct value *value)
{
    return value_finiteness(value) >= SOME_INFINITY && value_has_extremes(value);
}
