#include "engine/tensor/tensor.h"

#include <assert.h>
#include <unistd.h>

void tensor_close(struct tensor *tensor)
{
    if (tensor->kind == TENSOR_FILE && tensor->fd >= 0)
        close(tensor->fd);
    tensor->fd = -1;
}

bool tensor_shapes_agree(const struct tensor *a, const struct tensor *b)
{
    for (unsigned i = 0, j = 0;; i++, j++) {
        while (i < a->dims && a->sizes[i] == 1)
            i++;
        while (j < b->dims && b->sizes[j] == 1)
            j++;
        if (i == a->dims || j == b->dims)
            return i == a->dims && j == b->dims;
        if (a->sizes[i] != b->sizes[j])
            return false;
    }
}

void tensor_set_strides(struct tensor *tensor, bool fortran_order)
{
    uint64_t stride = 1;

    for (unsigned i = 0; i < tensor->dims; i++) {
        unsigned dim = fortran_order ? i : tensor->dims - 1 - i;
        tensor->strides[dim] = stride;
        stride *= tensor->sizes[dim];
    }
}

void tensor_squeeze(struct tensor *tensor)
{
    unsigned kept = 0;

    assert(tensor->kind == TENSOR_FILE);
    for (unsigned i = 0; i < tensor->dims; i++) {
        if (tensor->sizes[i] != 1) {
            tensor->sizes[kept] = tensor->sizes[i];
            tensor->strides[kept++] = tensor->strides[i];
        }
    }
    tensor->dims = kept;
}

void tensor_slice(struct tensor *tensor, unsigned dim, uint64_t first, uint64_t count, uint64_t step)
{
    assert(tensor->kind == TENSOR_FILE && dim < tensor->dims);
    assert(count == 0 || first + (count - 1) * step < tensor->sizes[dim]);
    tensor->start += first * tensor->strides[dim] * dtypes[tensor->dtype].size;
    tensor->sizes[dim] = count;
    tensor->strides[dim] *= step;
}

void tensor_permute(struct tensor *tensor, const unsigned *order)
{
    const struct tensor before = *tensor;

    assert(tensor->kind == TENSOR_FILE);
    for (unsigned i = 0; i < tensor->dims; i++) {
        tensor->sizes[i] = before.sizes[order[i]];
        tensor->strides[i] = before.strides[order[i]];
    }
}

/* A dtype that holds the values of both. */
static enum dtype common_dtype(enum dtype a, enum dtype b)
{
    if (dtypes[a].family == FAMILY_COMPLEX || dtypes[b].family == FAMILY_COMPLEX)
        return DTYPE_COMPLEX128;
    return dtypes[a].family == FAMILY_FLOAT && dtypes[b].family == FAMILY_FLOAT ? DTYPE_FLOAT32 : DTYPE_FLOAT64;
}

static bool fits_beside(const struct tensor *a, const struct tensor *b, unsigned free_dim, struct error *err)
{
    bool fits = a->dims == b->dims;

    for (unsigned i = 0; fits && i < a->dims; i++)
        fits = i == free_dim || a->sizes[i] == b->sizes[i];
    if (fits)
        return true;
    struct buffer shapes = {0};
    shape_add_text(&shapes, tensor_shape(a));
    buffer_add(&shapes, STR(" and "));
    shape_add_text(&shapes, tensor_shape(b));
    error_set(err, "tensors of the shapes %s cannot be joined", buffer_cstr(&shapes));
    buffer_free(&shapes);
    return false;
}

/* Completes `whole`, which has its kind, parts and joined dimension, and the narrowest dtype that it may get. */
static bool join(struct tensor *whole, struct error *err)
{
    const struct tensor *first = whole->parts;

    assert(whole->part_count > 0);
    whole->dims = first->dims;
    memcpy(whole->sizes, first->sizes, sizeof whole->sizes);
    for (const struct tensor *part = first; part < first + whole->part_count; part++) {
        if (!fits_beside(first, part, whole->joined_dim, err))
            return false;
        whole->dtype = common_dtype(whole->dtype, part->dtype);
        if (part > first && whole->kind == TENSOR_CONCATENATION)
            whole->sizes[whole->joined_dim] += part->sizes[whole->joined_dim];
    }
    return true;
}

bool tensor_concatenate(struct tensor *whole, const struct tensor *parts, size_t count, unsigned dim, struct error *err)
{
    *whole =
        (struct tensor){TENSOR_CONCATENATION, DTYPE_FLOAT32, .parts = parts, .part_count = count, .joined_dim = dim};
    if (dim >= parts->dims)
        return error_set(err, "tensors without a dimension %u cannot be joined along it", dim);
    return join(whole, err);
}

bool tensor_sum(struct tensor *whole, const struct tensor *parts, size_t count, struct error *err)
{
    *whole =
        (struct tensor){TENSOR_SUM, DTYPE_FLOAT64, .parts = parts, .part_count = count, .joined_dim = TENSOR_DIMS_MAX};
    return join(whole, err);
}
