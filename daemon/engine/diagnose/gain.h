/* gain.h - applies the op table's gains to a trace. They are worked out from the golden side, so a fault cannot raise
 * its own threshold. */
#pragma once

#include "engine/diagnose/flow.h"
#include "engine/model/op_gain.h"

/* For an output of a forward API call. */
struct gain gain_forward(const struct flow *flow, const struct call_pair *pair, const struct value_pair *output);

/* For the gradient of one input of a forward API call. `operand` is that input, or NULL if it is not known;
 * `incoming` is the gradient of the call's output. */
struct gain gain_backward(const struct flow *flow, const struct call_pair *forward, const struct value_pair *operand,
                          const struct value_pair *incoming, const struct value_pair *gradient);
