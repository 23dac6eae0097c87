/* partners.h - what the golden run's ops tell of the target's. */
#pragma once

#include "engine/diagnose/recorded/step.h"

/* One result of one op, over all ranks and passes of each run. Its size does not depend on how the batch is cut. */
struct size_sums {
    double squares[SIDE_COUNT], counts[SIDE_COUNT];
};

/* The golden call of one of the target's ops, or NULL. */
static inline const struct call *partner_call(const struct recorded_rank *rank, uint32_t call)
{
    return rank->partners[call] == NO_INDEX ? NULL
                                            : &rank->scopes[call]->partner->rank->dump->calls[rank->partners[call]];
}

/* The golden value in the place of the call's value at that index, or NULL. */
const struct value *partner_value(const struct call *call, const struct call *golden, uint32_t index);

/* The first number, flag or mode of an op that differs from its partner's. Its `value` is NULL if none does. */
struct lead partner_argument(const struct recorded_step *step, struct recorded_rank *rank, uint32_t index);
