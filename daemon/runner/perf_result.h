/* perf_result.h - the gate's result as a message, which lives in the arena and borrows nothing. */
#pragma once

#include "engine/perf/gate.h"
#include "proto/message.h"

Drift__PerfResult *perf_result_from(const struct gate_result *gate, const struct sample_set *results,
                                    struct arena *arena);
