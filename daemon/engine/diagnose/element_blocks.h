/* element_blocks.h - the real parts of two tensors of one shape, side by side, a block at a time. */
#pragma once

#include "engine/tensor/metrics.h"

typedef void element_block_visitor(void *context, const double *target, const double *golden, size_t count);

/* In row-major order, on the calling thread. */
bool element_blocks_visit(const struct meter *meter, const struct tensor *target, const struct tensor *golden,
                          element_block_visitor *visit, void *context, struct error *err);
