/* dtype.h - the element types of tensors, in one table. */
#pragma once

#include "base/str.h"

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
    /* No tensor file that drift reads can hold the rest. */
    DTYPE_HIFLOAT8,
    DTYPE_FLOAT4,
    DTYPE_NARROW_INTEGER, /* Of fewer than 8 bits. */
    DTYPE_UNKNOWN,        /* Also that of every value which is no tensor. */
    DTYPE_COUNT,
    STORED_DTYPE_COUNT = DTYPE_HIFLOAT8
};

enum dtype_family {
    FAMILY_FLOAT, /* At most 32 bits: a C float holds every value. */
    FAMILY_DOUBLE,
    FAMILY_INTEGER, /* bool too. */
    FAMILY_COMPLEX,
    FAMILY_UNKNOWN,
};

struct dtype_info {
    const char *name;      /* PyTorch's, without "torch.". */
    const char *mindspore; /* NULL if the two frameworks do not share it. */
    const char *storage;   /* PyTorch's storage class, or NULL. */
    const char *numpy;     /* A .npy descr without its byte order, or NULL. */
    unsigned size;         /* In bytes. */
    enum dtype_family family;
    float roundoff; /* The largest relative error of one rounding; 0 for integers. */
};

extern const struct dtype_info dtypes[DTYPE_COUNT];

/* Takes any framework's name, with or without a prefix: "torch.bfloat16", "BFloat16", "bfloat16". */
enum dtype dtype_named(struct str name);
