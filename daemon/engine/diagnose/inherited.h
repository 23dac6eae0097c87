/* inherited.h - the errors that go into a tensor of the call under judgement, and what its operation makes of them.
 *
 * `ordinal` counts the call's tensors of floats among its inputs, or among its outputs.
 */
#pragma once

#include "engine/diagnose/walk.h"

struct inherited inherited_by_input(const struct walk *walk, const struct value_pair *input, size_t ordinal);
struct inherited inherited_by_output(const struct walk *walk, const struct value_pair *output, size_t ordinal);

/* If the output is a parameter's gradient, keeps its estimate for the sums and optimizer states that are made of it
 * out of sight, and returns true. */
bool remember_parameter_gradient(struct walk *walk, const struct value_pair *output, size_t ordinal);

/* The first number among a call's leading arguments, such as an exponent; else NaN. */
double call_leading_scalar(const struct call *call);

/* For a recorded op, whose operands of floats are known, and NULL beyond those. `position` is that of the result. */
enum { GAIN_OPERANDS = 4 };
struct gain gain_of_call(const struct call *call, const struct value *const operands[GAIN_OPERANDS],
                         const struct value *result, uint32_t position);
