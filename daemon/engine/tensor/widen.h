/* widen.h - the elements of tensor files as floats or doubles. */
#pragma once

#include "engine/model/dtype.h"
#include "engine/tensor/kernel.h"

/* What elements are read as: either part as a double or, for a dtype of FAMILY_FLOAT, floats. */
enum reading { READ_REAL, READ_IMAGINARY, READ_FLOATS };

/* `raw` holds `count` aligned elements in this machine's byte order. */

/* FAMILY_FLOAT only. */
void dtype_to_floats(enum dtype dtype, const struct kernel *kernel, float *out, const void *raw, size_t count);
/* The imaginary part of a real number is 0. */
void dtype_to_doubles(enum dtype dtype, enum reading reading, const struct kernel *kernel, double *out, const void *raw,
                      size_t count);

void dtype_swap_bytes(enum dtype dtype, void *raw, size_t count);

/* The gap between a dtype's smallest numbers. Where that is less than the least normal float, which devices flush to
 * zero, it is that. */
double dtype_least_step(enum dtype dtype);
/* The nearest number that a dtype of FAMILY_FLOAT would have if it never overflowed. Other dtypes change nothing. */
double dtype_round(enum dtype dtype, double number);
