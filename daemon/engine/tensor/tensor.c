#include "engine/tensor/tensor.h"

#include <assert.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/formats/tensor/formats.h"

/* A stride of 0 lets a tiny file claim any number of elements. This many take a few seconds. */
#define REPEATED_ELEMENTS_MAX (UINT64_C(1) << 32)

static bool read_format(struct tensor *tensor, uint64_t file_size, struct storage *storage, struct error *err)
{
    char first[16];
    ssize_t count = file_read_at(tensor->fd, first, sizeof first, 0);

    if (count < 0)
        return error_errno(err, "cannot be read");
    struct str magic = {first, (size_t)count};
    if (str_starts_with(magic, STR("PK")))
        return pt_read(tensor, file_size, storage, err);
    if (str_starts_with(magic, STR("\x93NUMPY")))
        return npy_read(tensor, file_size, storage, err);
    if (str_starts_with(magic, STR("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")))
        return error_set(err, "has the format of PyTorch before 1.6, which is not supported");
    return error_set(err, "%s", count ? "is neither a .pt nor a .npy file" : "is empty");
}

/* The elements of storage that a tensor with elements reaches, saturating. */
static uint64_t reach(const struct tensor *tensor, uint64_t offset)
{
    uint64_t last = offset, extent;

    for (unsigned i = 0; i < tensor->dims; i++)
        if (__builtin_mul_overflow(tensor->sizes[i] - 1, tensor->strides[i], &extent) ||
            __builtin_add_overflow(last, extent, &last))
            return UINT64_MAX;
    return last + (last < UINT64_MAX);
}

static bool place_in_storage(struct tensor *tensor, const struct storage *storage, struct error *err)
{
    uint64_t count = tensor_count(tensor), size = dtypes[tensor->dtype].size, held = storage->size / size;

    if (count == 0)
        return true;
    bool fits = reach(tensor, storage->offset) <= held;
    if (fits && count <= MAX(held, REPEATED_ELEMENTS_MAX)) {
        tensor->start = storage->start + storage->offset * size;
        return true;
    }
    struct buffer shape = {0};
    tensor_add_shape(&shape, tensor);
    error_set(err, "the shape %s %s the %" PRIu64 " elements that the file holds", buffer_cstr(&shape),
              fits ? "makes more than 2^32 elements out of" : "reaches past", held);
    buffer_free(&shape);
    return false;
}

bool tensor_open(struct tensor *tensor, const char *path, struct error *err)
{
    struct storage storage = {0};
    uint64_t file_size = 0;

    *tensor = (struct tensor){.kind = TENSOR_FILE, .path = path, .fd = file_open(path, &file_size, err)};
    if (tensor->fd < 0)
        return false;
    if (read_format(tensor, file_size, &storage, err) && place_in_storage(tensor, &storage, err))
        return true;
    tensor_close(tensor);
    return error_prefix(err, "%s", path);
}

void tensor_close(struct tensor *tensor)
{
    if (tensor->kind == TENSOR_FILE && tensor->fd >= 0)
        close(tensor->fd);
    tensor->fd = -1;
}

uint64_t tensor_count(const struct tensor *tensor)
{
    uint64_t count = 1;

    for (unsigned i = 0; i < tensor->dims; i++)
        if (__builtin_mul_overflow(count, tensor->sizes[i], &count))
            count = UINT64_MAX;
    return count;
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

void tensor_add_shape(struct buffer *out, const struct tensor *tensor)
{
    buffer_add_char(out, '[');
    for (unsigned i = 0; i < tensor->dims; i++)
        buffer_printf(out, "%s%" PRIu64, i ? ", " : "", tensor->sizes[i]);
    buffer_add_char(out, ']');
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
    tensor_add_shape(&shapes, a);
    buffer_add(&shapes, STR(" and "));
    tensor_add_shape(&shapes, b);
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
