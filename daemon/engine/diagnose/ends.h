/* ends.h - what a step comes to: the result of its forward pass, its gradients and its weights.
 *
 * An error that grows a little at every call, or that hides behind raised noise, is never reported. It shows here.
 */
#pragma once

#include "engine/diagnose/flow.h"

struct ends {
    /* Of the loss or else the last forward result, and of the median gradient. Negative if there is none. */
    float result_error, gradient_error;
    float limit;                     /* A match in these dtypes keeps both below this. */
    const struct value_pair *result; /* The worst of those results, or NULL. */
    /* The worst gradient of a matrix, among those that are not next to nothing beside the largest. NULL if there is
     * none. */
    const struct value_pair *worst_gradient;
    double gradient_factor; /* By which all weights' gradients are too large, or 0. */
    bool result_is_loss;
    bool is_coarse; /* Some dtype has 16 bits or fewer. */
    /* The first call at an end that holds NaN or infinity in both runs; and in the target, with no golden value to
     * hold it against. NULL if there is none. */
    const struct call *nonfinite_in_both, *nonfinite_uncompared;
};

/* `roundoff` is that of the coarsest dtype in either run. */
struct ends ends_measure(const struct flow *flow, float roundoff);

/* For the user, of a `result` that has a golden side: a loss is off by what its two numbers show. */
static inline double ends_shown_error(const struct ends *ends)
{
    const struct value_pair *result = ends->result;
    double error = result->target->form->count == 1 ? fabs(result->target->max / result->golden->max - 1) : NAN;

    return error < 10 ? error : result->error;
}
