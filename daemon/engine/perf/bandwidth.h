/* bandwidth.h - a benchmark's times as bandwidths. */
#pragma once

#include "base/buffer.h"
#include "engine/model/samples.h"

/* Appends a line of JSON for each sample: a baseline that mscclpp's script reads too. */
void sample_set_write(struct buffer *out, const struct sample_set *set);

/* Bus bandwidth over algorithm bandwidth; 0 if unknown. */
double perf_bus_factor(const struct perf_key *key);
