/* evidence.h - what the elements of a wrong tensor say about how it went wrong. */
#pragma once

#include "engine/diagnose/trace.h"

/* Adds a line for each thing that it finds: a constant factor or offset, a transpose, or where the wrong elements
 * lie. `noise` is the relative error that does not count. If the files can no longer be read, it says so. */
void evidence_add(struct buffer *out, const struct trace *trace, const struct value_pair *value, double noise,
                  const struct meter *meter);

/* The same for tensors that are at hand. Their shapes agree, and they have elements. */
void evidence_explain(struct buffer *out, const struct value_pair *value, const struct tensor *target,
                      const struct tensor *golden, double noise, const struct meter *meter);
