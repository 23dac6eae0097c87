/* wholes.h - each parameter of a recorded step, put together from the parts that the ranks hold. */
#pragma once

#include "engine/diagnose/recorded/step.h"

struct parameter_part {
    struct recorded_rank *rank;
    const struct recorded_parameter *parameter;
};

struct model_parameter {
    struct str name, module;
    struct parameter_parts {
        struct parameter_part *items;
        size_t count, capacity;
    } parts[SIDE_COUNT];
    bool is_rearranged;   /* The runs have its elements in different places, so only sizes can be compared. */
    float gradient_error; /* Negative if it is not known. */
};

/* One copy of a parameter at one moment. */
struct whole_tensor {
    float sketch[SKETCH_SIZE];
    double norm, max, min;
    uint64_t count;
    uint64_t parts;                     /* A hash of those that it was made from, or 0 if it has them all. */
    const struct parameter_part *first; /* NULL if no rank has this copy. */
    float roundoff;
    bool is_ordered; /* Its parts say where they lie, so the sketch is the whole's. */
};

enum listed { LISTED_WEIGHTS, LISTED_BUFFERS, LISTED_AVERAGES };

/* In the order of the target, in the step's arena. */
struct model_parameter *parameters_list(const struct recorded_step *step, enum listed which, size_t *count);

/* The n-th copy. Parts that do not say what they are count as slices if the other run's tensor is larger. */
struct whole_tensor parameter_whole(const struct model_parameter *parameter, enum side side,
                                    enum parameter_moment moment, size_t copy);
