/* batches.h - weighs a job's units and deals them out to tasks. */
#pragma once

#include "engine/job/units.h"

/* The same in every process that plans the same units. */
uint64_t units_fingerprint(const struct unit_work *work);

/* Sets the bytes that each unit reads. It looks at a bounded number of tensor files in all, and estimates the rest. */
void units_weigh(const struct unit_work *work, uint64_t *weights);

/* Gives each unit a batch below `batch_count`, which is at most `count`. No batch is empty, and two differ by no more
 * than the weight of one unit. */
void units_deal(const uint64_t *weights, size_t count, size_t batch_count, uint32_t *batch_of);
