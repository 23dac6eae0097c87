/* gain.h - what each kind of operation can do to the rounding errors that it is given.
 *
 * Everything here is worked out from the golden side, so a fault cannot raise its own threshold.
 */
#pragma once

#include "engine/diagnose/flow.h"

struct gain {
    double factor;      /* Relative error out over relative error in; at least 1. */
    double degree;      /* The same for an error of scale. */
    double terms;       /* In each of its sums. */
    double columns;     /* Each shares the errors of one row of weights, or of one mean. 0 if unknown. */
    double drift;       /* How far terms of one sign carry its largest sum, counted in terms. */
    bool sums_coarsely; /* Common kernels keep its running sums in the tensor's own dtype. */
    bool jumps;         /* An error of e puts a share e of the elements on the other side of a discontinuity. */
};

#define GAIN_NONE ((struct gain){.factor = 1, .degree = 1, .terms = 1})

/* For an output of a forward API call. */
struct gain gain_forward(const struct flow *flow, const struct call_pair *call, const struct value_pair *output);

/* For the gradient of one input of a forward API call. `operand` is that input, or NULL if it is not known;
 * `incoming` is the gradient of the call's output. */
struct gain gain_backward(const struct flow *flow, const struct call_pair *forward, const struct value_pair *operand,
                          const struct value_pair *incoming, const struct value_pair *gradient);
