/* efficiency.h - a benchmark's times against what the cluster's links allow. */
#pragma once

#include "engine/perf/gate.h"

/* Sets `bound` and `efficiency` in the rows that can have them, and warns of those that the cluster does not fit. */
void efficiency_measure(struct gate_row *rows, size_t count, const struct cluster *cluster, struct job_env *env);
