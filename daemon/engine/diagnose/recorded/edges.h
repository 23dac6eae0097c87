/* edges.h - the steps of the walk along the edges, and what it leaves for the parameters' gradients. */
#pragma once

#include "engine/diagnose/recorded/step.h"
#include "engine/model/op_gain.h"

static inline const struct recorded_tensor *tensor_source(const struct recorded_rank *rank,
                                                          const struct recorded_tensor *tensor, size_t i)
{
    return &rank->recording->tensors[tensor->sources[i]];
}

static inline const struct call *tensor_maker(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    return tensor->call == NO_INDEX ? NULL : &rank->dump->calls[tensor->call];
}

static inline bool lead_is_live(const struct lead *lead)
{
    return lead && !lead->is_refuted;
}

/* Makes one of two causes, either of which may be NULL. */
struct recorded_cause *causes_join(struct recorded_cause *a, struct recorded_cause *b);

/* `weight` is the source's share in the result. Of two leads the earlier is kept. */
void state_inherit(struct tensor_state *state, const struct tensor_state *source, float weight);

/* `recent` stands in for sources that were not recorded. */
void tensor_predict(const struct recorded_step *step, struct recorded_rank *rank, const struct recorded_tensor *tensor,
                    const struct tensor_state *recent);
void tensor_observe(struct recorded_step *step, struct recorded_rank *rank, const struct recorded_tensor *tensor);

/* On its way to the optimizer a gradient may be packed with all the others, and then its edges tell nothing of its own
 * noise. So it is known by the module whose backward pass made it, and by its size. This covers all ranks and passes.
 */
struct local_gradient {
    double norms, noises, noise_squares; /* Sums of absolute sizes, on the golden run's scale. */
    struct lead *lead;
    struct recorded_cause *cause;
};

/* NULL if the module at that path made no tensor of that many elements in its backward pass. */
const struct local_gradient *local_gradient_find(const struct recorded_step *step, struct str path, uint64_t count);

/* By how much the call that made the tensor can enlarge a relative error. */
struct gain tensor_gain(const struct recorded_rank *rank, const struct recorded_tensor *tensor);
