/* tensor.h - a part of a file as a strided view, and tensors that are put together from such views.
 *
 * A tensor only says where its elements are; reader.h and metrics.h read them. It is a plain value: a
 * copy is another view of the same file, good until the original is closed. Any number of threads may
 * read one. Making a view reads nothing and allocates nothing.
 */
#pragma once

#include "base/error.h"
#include "engine/model/shape.h"
#include "engine/tensor/widen.h"

enum { TENSOR_DIMS_MAX = 64 };

enum tensor_kind { TENSOR_FILE, TENSOR_ZEROS, TENSOR_CONCATENATION, TENSOR_SUM };

struct tensor {
    enum tensor_kind kind;
    enum dtype dtype;
    unsigned dims;
    uint64_t sizes[TENSOR_DIMS_MAX];

    /* TENSOR_FILE */
    const char *path;
    int fd;
    uint64_t start;                    /* Of the first element, in bytes. */
    uint64_t strides[TENSOR_DIMS_MAX]; /* In elements. */
    bool big_endian, negated, conjugated;
    /* If it is set, it gives the file's bytes in place of the descriptor. */
    bool (*fetch)(const void *source, char *out, size_t size, uint64_t offset, struct error *err);
    const void *source;

    /* TENSOR_CONCATENATION, TENSOR_SUM */
    const struct tensor *parts;
    size_t part_count;
    unsigned joined_dim;
};

void tensor_close(struct tensor *tensor);

static inline struct shape tensor_shape(const struct tensor *tensor)
{
    return (struct shape){tensor->sizes, tensor->dims, true};
}

static inline uint64_t tensor_count(const struct tensor *tensor)
{
    return shape_count(tensor_shape(tensor));
}

/* Dimensions of size 1 play no part. */
bool tensor_shapes_agree(const struct tensor *a, const struct tensor *b);

/* These change a TENSOR_FILE view in place. Their arguments must lie inside it. */

/* Those of elements without gaps. They wrap if the sizes are too large, so check the count as well. */
void tensor_set_strides(struct tensor *tensor, bool fortran_order);
/* Drops every dimension of size 1. */
void tensor_squeeze(struct tensor *tensor);
/* Keeps the `count` indexes first, first + step, ... of one dimension. */
void tensor_slice(struct tensor *tensor, unsigned dim, uint64_t first, uint64_t count, uint64_t step);
/* Dimension i becomes what was dimension order[i]. */
void tensor_permute(struct tensor *tensor, const unsigned *order);

/* These take one or more parts of any kinds and dtypes, which must outlive the result. They fail if the
 * shapes do not fit. A sum is computed in double. */
bool tensor_concatenate(struct tensor *whole, const struct tensor *parts, size_t count, unsigned dim,
                        struct error *err);
bool tensor_sum(struct tensor *whole, const struct tensor *parts, size_t count, struct error *err);
