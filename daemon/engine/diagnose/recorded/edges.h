/* edges.h - what the walk along the edges leaves for the parameters' gradients.
 *
 * On its way to the optimizer a gradient may be packed with all the others, and then its edges tell nothing of its own
 * noise. So it is known by the module whose backward pass made it, and by its size.
 */
#pragma once

#include "engine/diagnose/recorded/step.h"
#include "engine/model/op_gain.h"

/* Over all ranks and passes. */
struct local_gradient {
    double norms, noises, noise_squares; /* Sums of absolute sizes, on the golden run's scale. */
    struct lead *lead;
    struct recorded_cause *cause;
};

/* NULL if the module at that path made no tensor of that many elements in its backward pass. */
const struct local_gradient *local_gradient_find(const struct recorded_step *step, struct str path, uint64_t count);

/* By how much the call that made the tensor can enlarge a relative error. */
struct gain tensor_gain(const struct recorded_rank *rank, const struct recorded_tensor *tensor);
