/* gather.h - copies a run of a file tensor's elements, in logical order, whatever its strides.
 *
 * The run is cut into boxes, and each box is read in the order of the file, in pieces of bounded size.
 * Elements that lie within a few pages of each other share a system call.
 */
#pragma once

#include "engine/tensor/tensor.h"

enum { GATHER_SCRATCH_SIZE = 128 << 10 };

/* The same elements in the same order, in as few dimensions as possible. The tensor has elements. */
void gather_simplify(struct tensor *tensor);

/* Of a simplified tensor. */
static inline bool gather_is_contiguous(const struct tensor *tensor)
{
    return tensor->dims == 0 || (tensor->dims == 1 && tensor->strides[0] == 1);
}

/* Fills `out` with raw elements of a simplified tensor. A contiguous one needs no scratch memory. */
bool gather(const struct tensor *tensor, uint64_t first, size_t count, char *out, char *scratch, struct error *err);
