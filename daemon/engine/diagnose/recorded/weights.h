/* weights.h - a parameter of the target beside the golden run's, at one moment of the step. */
#pragma once

#include "engine/diagnose/recorded/wholes.h"

/* The worst copy of a parameter at one moment, beside the golden run's first. */
struct whole_pair {
    struct model_parameter *parameter;
    struct whole_tensor target, golden;
    float error;        /* Relative to the target. Negative if they cannot be compared. */
    float golden_error; /* Relative to the golden tensor. */
    float noise;
    double factor;
    bool copies_differ;
};

static inline double whole_size(const struct whole_tensor *whole)
{
    return fmax(whole->is_ordered ? sketch_distance(whole->sketch, NULL) : 0, whole->norm);
}

static inline double wholes_distance(const struct whole_tensor *a, const struct whole_tensor *b, bool by_size)
{
    double sizes = fabs(a->norm - b->norm);

    return by_size || !a->is_ordered || !b->is_ordered ? sizes : fmax(sketch_distance(a->sketch, b->sketch), sizes);
}

/* Leaves only the sketch of the change. */
static inline void whole_subtract(struct whole_tensor *end, const struct whole_tensor *start)
{
    for (size_t i = 0; i < SKETCH_SIZE; i++)
        end->sketch[i] -= start->sketch[i];
    end->norm = NAN;
}

static inline bool whole_is_finite(const struct whole_tensor *whole)
{
    return isfinite(sketch_distance(whole->sketch, NULL));
}

static inline float relative_gap(double gap, double size)
{
    return gap > 0 ? (float)fmin(gap / size, method.gain_most) : isnan(gap) ? -1 : 0;
}

static inline bool pair_is_matrix(const struct whole_pair *pair)
{
    return pair->error >= 0 && pair->golden.first && pair->golden.norm != 0 &&
           pair->golden.first->parameter->tensors[MOMENT_START] &&
           pair->golden.first->parameter->tensors[MOMENT_START]->value.form->shape.dims > 1;
}

/* The target is divided by `scale`. */
struct whole_pair wholes_compare(struct recorded_step *step, struct model_parameter *parameter,
                                 enum parameter_moment moment, double scale);

/* Of the matrices. Negative if there is none. */
float wholes_median_error(const struct whole_pair *pairs, size_t count);

/* `what` is a word such as "gradient". */
float whole_healthy_error(const struct recorded_step *step, const struct whole_pair *pair, const char *what);
struct recorded_cause whole_cause(const struct recorded_step *step, const struct whole_pair *pair, const char *what,
                                  float threshold);

void gradients_judge(struct recorded_step *step, enum parameter_moment moment);
