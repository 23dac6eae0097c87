/* op_gain.h - what an operation can do to the rounding errors that it is given, worked out from the sizes of its
 * tensors. A row of op_table.c names one of these formulas, which serves both directions. */
#pragma once

#include "engine/model/call.h"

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

/* A tensor of floats, as a formula sees it. One that the call lacks is all zeros. */
struct magnitudes {
    double count, first_size, last_size; /* Its elements, and the two ends of its shape. */
    double rms, mean, max, min;          /* `rms` is the root mean square; 0 for a mask, which has no useful one. */
    bool has_mask_values;
};

struct gain_facts {
    const struct op *op;
    bool is_reversed;       /* As in struct callee. */
    double scalar;          /* The first number among the leading arguments, such as an exponent; else NaN. */
    struct magnitudes x, y; /* The first two operands, or the factors of a product. */
    struct magnitudes result;
    bool is_backward;                     /* The rest holds only then. */
    struct magnitudes incoming, gradient; /* Of the result, and of the operand that is asked about. */
    enum { OF_UNKNOWN, OF_X, OF_Y, OF_OTHER } operand;
};

/* The row's formula, within bounds. A row without one passes errors on as they are. */
struct gain op_gain(const struct gain_facts *facts);

/* A formula may leave `degree` and `terms` at 0 for the usual ones. */
gain_formula gain_of_addition, gain_of_product, gain_of_division, gain_of_reciprocal, gain_of_power, gain_of_root,
    gain_of_inverse_root, gain_of_sum, gain_of_running_sum, gain_of_mean, gain_of_all_reduce, gain_of_lookup,
    gain_of_spread, gain_of_normalisation, gain_of_softmax, gain_of_loss, gain_of_attention, gain_of_exponential,
    gain_of_logarithm, gain_of_periodic, gain_of_arcsine, gain_of_saturation, gain_of_smooth, gain_of_kink,
    gain_of_step, gain_of_selection, gain_of_fused, gain_of_solver;
