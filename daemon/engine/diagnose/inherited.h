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
