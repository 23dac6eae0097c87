/* weight_drift.h - how far updates have moved two runs' weights apart, told from the weights themselves.
 *
 * An update touches every weight by about as much, while a fault in a checkpoint or its conversion hits a few.
 */
#pragma once

#include "engine/diagnose/flow.h"

struct weight_drift {
    bool is_updated;   /* Otherwise a weight may differ only by a conversion of its dtype. */
    bool starts_moved; /* This is the first dumped step, and its weights differ as earlier updates would leave them. */
    bool starts_apart; /* They do so by enough that another checkpoint would look the same. */
    float typical;     /* The error of the median matrix. */
};

/* `follows_a_step` says that the same dumps hold an earlier step. The number of a step says nothing. */
struct weight_drift weight_drift_measure(const struct flow *flow, bool follows_a_step, bool has_backward);
