/* measure.h - the error of one value, from its statistics or from its elements. */
#pragma once

#include "base/parallel.h"
#include "engine/diagnose/trace.h"

struct meter;
struct tensor;

/* Masks are made of the dtype's minimum, of -inf, or of a constant from -1e4 down. */
#define MASK_MAGNITUDE 9000.0

static inline bool is_mask_value(double number)
{
    return number <= -MASK_MAGNITUDE || (number > 1e30 && number < INFINITY);
}

/* Fills the value pair from statistics and checksums. `golden` may be NULL. */
void value_pair_measure(struct value_pair *value, const struct value *target, const struct value *golden);

/* The same for a target that is `scale` times too large on purpose. */
void value_pair_measure_scaled(struct value_pair *value, const struct value *target, const struct value *golden,
                               double scale);

/* Whether it holds the huge negative numbers that hide positions from a softmax. */
bool profile_is_mask(const struct profile *profile);
/* NaN, or an infinity that is no mask value. */
bool profile_is_nonfinite(const struct profile *profile);

/* Replaces the errors of a value pair with those of the elements. The shapes must agree. */
bool value_pair_measure_elements(struct value_pair *value, const struct meter *meter, const struct tensor *target,
                                 const struct tensor *golden, struct error *err);

/* Does so for every value pair whose two files were saved. Returns how many could not be read, with the first
 * reason in `err`; those keep the errors of their statistics. */
size_t trace_measure_elements(struct trace *trace, const struct meter *meter, struct error *err);
