/* dtype.h - the element types of tensor files, and their values as floats or doubles. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/tensor/kernel.h"

enum dtype {
    DTYPE_FLOAT64,
    DTYPE_FLOAT32,
    DTYPE_FLOAT16,
    DTYPE_BFLOAT16,
    DTYPE_FLOAT8_E4M3FN,
    DTYPE_FLOAT8_E5M2,
    DTYPE_FLOAT8_E4M3FNUZ,
    DTYPE_FLOAT8_E5M2FNUZ,
    DTYPE_FLOAT8_E8M0FNU,
    DTYPE_INT64,
    DTYPE_INT32,
    DTYPE_INT16,
    DTYPE_INT8,
    DTYPE_UINT64,
    DTYPE_UINT32,
    DTYPE_UINT16,
    DTYPE_UINT8,
    DTYPE_BOOL,
    DTYPE_COMPLEX128,
    DTYPE_COMPLEX64,
    DTYPE_COMPLEX32,
    DTYPE_COUNT
};

enum dtype_family {
    FAMILY_FLOAT, /* At most 32 bits: a C float holds every value. */
    FAMILY_DOUBLE,
    FAMILY_INTEGER, /* bool too. */
    FAMILY_COMPLEX,
};

struct dtype_info {
    const char *name;    /* PyTorch's, without "torch.". */
    const char *storage; /* PyTorch's storage class, or NULL. */
    const char *numpy;   /* A .npy descr without its byte order, or NULL. */
    unsigned size;
    enum dtype_family family;
};

extern const struct dtype_info dtypes[DTYPE_COUNT];

enum component { COMPONENT_REAL, COMPONENT_IMAGINARY };

/* `raw` holds `count` aligned elements in this machine's byte order. */

/* FAMILY_FLOAT only. */
void dtype_to_floats(enum dtype dtype, const struct kernel *kernel, float *out, const void *raw, size_t count);
/* The imaginary part of a real number is 0. */
void dtype_to_doubles(enum dtype dtype, enum component component, const struct kernel *kernel, double *out,
                      const void *raw, size_t count);

void dtype_swap_bytes(enum dtype dtype, void *raw, size_t count);
