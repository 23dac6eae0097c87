/* quantised.h - a module that only one run has quantised brings noise that the dtypes of its results do not show. */
#pragma once

#include "engine/diagnose/trace.h"

/* Grants that noise to the values of such modules and of the calls in them, as a healthy run would. Sets
 * `quantised_noise`. */
void trace_allow_for_quantisation(struct trace *trace);
