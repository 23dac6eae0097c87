/* noise.h - the noise floor: how large an error rounding alone would leave in a tensor.
 *
 * Statistics show only part of a tensor's error. So beside what was seen, each tensor carries the noise that
 * the operations behind it are known to make.
 */
#pragma once

#include "engine/diagnose/method.h"
#include "engine/measure/value_pair.h"
#include "engine/model/op_gain.h"

/* What is known of a tensor's error, or the worst of several tensors'. */
struct estimate {
    float error, norm_error, peak_error; /* As seen. */
    float noise;                         /* Of its elements, as predicted. */
    float jump;         /* The same of the few elements that rounding has put across a discontinuity. */
    uint32_t near_miss; /* A near miss just upstream, plus 1; or 0. */
    uint32_t extra;     /* The first of the unpaired calls that made it, plus 1; or 0. */
    bool is_spoiled;    /* It descends from a cause. */
    bool may_flip;      /* It descends from a selection that rounding can change. */
    bool is_new;        /* Of an output: it is no earlier tensor again. */
};

static inline struct estimate estimate_seen(const struct value_pair *value)
{
    return (struct estimate){value->error, value->norm_error, value->peak_error, .noise = 0};
}

/* `weight` is the part's share in the whole, at most 1. */
void estimate_merge(struct estimate *whole, const struct estimate *part, float weight);

/* The errors of the latest outputs. Noise grows with depth and in the backward pass, and this follows it. */
struct background {
    float roundoff; /* The largest shared_roundoff() so far. */
    float error, norm_error, peak_error;
    float errors[BACKGROUND_WINDOW], norm_errors[BACKGROUND_WINDOW], peak_errors[BACKGROUND_WINDOW];
    struct estimate recent[RECENT_ESTIMATES];
    double recent_sizes[RECENT_ESTIMATES];
    size_t count, recent_count;
};

void background_add(struct background *background, const struct value_pair *value);
/* `size` is the tensor's root mean square. */
void background_add_recent(struct background *background, const struct estimate *estimate, double size);
/* Stands in for the inputs of calls that were not recorded. With a `size` above 0, smaller tensors count for less. */
void background_merge_recent(const struct background *background, struct estimate *estimate, double size);

/* All that goes into a tensor. */
struct inherited {
    struct estimate estimate;
    struct gain gain;
    bool is_complete;   /* All that goes in was recorded, so nothing need be guessed from the background noise. */
    float sum_roundoff; /* Of the terms of a coarse sum, whose result may have been cast up. */
    float jump_noise;   /* Of the values that meet the discontinuity. */
};

struct assessment {
    float excess;       /* The error over its threshold. */
    float error, floor; /* In the channel where that is largest. */
    uint8_t seen_in;
    float scale_threshold;    /* The smallest error of scale that would have been reported. */
    struct estimate estimate; /* Of the tensor from here on. */
};

/* For floats, with or without a partner. */
struct assessment noise_assess(const struct background *background, const struct inherited *inherited,
                               const struct value_pair *value);

/* A weight that nothing has updated differs only by its conversion to another dtype. It must have a partner. */
struct assessment noise_assess_conversion(double roundoff, const struct value_pair *value);
