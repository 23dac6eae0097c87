/* noise.h - the noise floor: how large an error rounding alone would leave in a tensor.
 *
 * Statistics show only part of a tensor's error. So beside what was seen, each tensor carries the noise that
 * the operations behind it are known to make.
 */
#pragma once

#include "engine/diagnose/gain.h"

/* What is known of a tensor's error, or the worst of several tensors'. */
struct level {
    float error, norm_error, peak_error; /* As seen. */
    float noise;                         /* Of its elements, as predicted. */
    float jump;      /* The same of the few elements that rounding has put across a discontinuity. */
    uint32_t doubt;  /* A near miss just upstream, plus 1; or 0. */
    uint32_t extra;  /* The first of the unpaired calls that made it, plus 1; or 0. */
    bool is_spoiled; /* It descends from a cause. */
    bool may_flip;   /* It descends from a selection that rounding can change. */
};

/* `weight` is the part's share in the whole, at most 1. */
void level_merge(struct level *whole, const struct level *part, float weight);

enum { AMBIENT_WINDOW = 24, RECENT_LEVELS = 6 };

/* The errors of the latest outputs. Noise grows with depth and in the backward pass, and this follows it. */
struct ambient {
    float roundoff; /* The largest of any dtype so far. */
    float error, norm_error, peak_error;
    float errors[AMBIENT_WINDOW], norm_errors[AMBIENT_WINDOW], peak_errors[AMBIENT_WINDOW];
    struct level recent[RECENT_LEVELS];
    double recent_sizes[RECENT_LEVELS];
    size_t count, recent_count;
};

void ambient_see_dtypes(struct ambient *ambient, const struct value_pair *reading);
void ambient_add(struct ambient *ambient, const struct value_pair *reading);
/* `size` is the tensor's root mean square. */
void ambient_add_recent(struct ambient *ambient, const struct level *level, double size);
/* Stands in for the inputs of calls that were not recorded. With a `size` above 0, much smaller tensors count for less.
 */
void ambient_merge_recent(const struct ambient *ambient, struct level *level, double size);

/* All that goes into a tensor. */
struct inflow {
    struct level level;
    struct gain gain;
    bool is_complete; /* All that goes in was recorded, so nothing need be guessed from the ambient noise. */
    float jump_noise; /* Of the values that meet the discontinuity. */
};

struct assessment {
    float excess;       /* The error over its threshold. */
    float error, floor; /* In the channel where that is largest. */
    uint8_t seen_in;
    float scale_threshold; /* The smallest error of scale that would have been charged. */
    struct level level;    /* Of the tensor from here on. */
};

/* For floats, with or without a partner. */
struct assessment noise_assess(const struct ambient *ambient, const struct inflow *inflow,
                               const struct value_pair *reading);

/* A weight that nothing has updated differs only by its conversion to another dtype. */
struct assessment noise_assess_conversion(const struct ambient *ambient, const struct value_pair *reading);
