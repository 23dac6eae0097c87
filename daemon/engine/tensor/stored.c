#include "engine/tensor/stored.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "engine/tensor/gather.h"

uint64_t view_address(const struct tensor_view *view, uint64_t n)
{
    uint64_t address = view->start;

    for (unsigned dim = view->dims; dim-- > 0; n /= view->sizes[dim])
        address += n % view->sizes[dim] * view->strides[dim];
    return address;
}

static bool fetch_from_closed_file(const void *path, char *out, size_t size, uint64_t offset, struct error *err)
{
    uint64_t file_size;
    struct tensor bytes = {TENSOR_FILE, DTYPE_UINT8, .path = path, .fd = file_open(path, &file_size, err)};
    bool ok = bytes.fd >= 0 && gather(&bytes, offset, size, out, NULL, err);

    tensor_close(&bytes);
    return ok;
}

static void open_piece(const struct stored_tensor *stored, const struct stored_piece *piece, struct tensor *tensor)
{
    *tensor = (struct tensor){TENSOR_FILE,
                              stored->dtype,
                              stored->shape.dims,
                              .path = piece->path,
                              .fd = piece->fd,
                              .start = piece->start,
                              .fetch = piece->fd < 0 ? fetch_from_closed_file : NULL,
                              .source = piece->path};
    for (unsigned dim = 0; dim < tensor->dims; dim++) {
        tensor->sizes[dim] = piece->sizes[dim];
        tensor->strides[dim] = piece->strides[dim];
    }
    gather_simplify(tensor);
}

/* How many of the piece's elements come before that element of the whole. */
static uint64_t count_before(const struct stored_tensor *stored, const struct stored_piece *piece, uint64_t element)
{
    uint64_t count = 0, inner = 1;

    for (unsigned dim = stored->shape.dims; dim-- > 0; inner *= piece->sizes[dim]) {
        uint64_t at = dim ? element % stored->shape.sizes[dim] : element, low = piece->offsets[dim];

        count = at < low ? 0 : at - low < piece->sizes[dim] ? (at - low) * inner + count : piece->sizes[dim] * inner;
        element /= stored->shape.sizes[dim];
    }
    return count;
}

static uint64_t place_in_whole(const struct stored_tensor *stored, const struct stored_piece *piece, uint64_t n)
{
    uint64_t element = 0, inner = 1;

    for (unsigned dim = stored->shape.dims; dim-- > 0; n /= piece->sizes[dim]) {
        element += (piece->offsets[dim] + n % piece->sizes[dim]) * inner;
        inner *= stored->shape.sizes[dim];
    }
    return element;
}

/* Copies what the piece holds of the elements from `first` up to `end`. */
static bool fetch_piece(const struct stored_tensor *stored, const struct stored_piece *piece, uint64_t first,
                        uint64_t end, char *out, struct error *err)
{
    uint64_t from = count_before(stored, piece, first), to = count_before(stored, piece, end), run = 1;
    size_t size = dtypes[stored->dtype].size;
    struct tensor tensor;

    if (from == to)
        return true;
    for (unsigned dim = stored->shape.dims; dim-- > 0;) {
        run *= piece->sizes[dim];
        if (piece->sizes[dim] < stored->shape.sizes[dim])
            break;
    }
    open_piece(stored, piece, &tensor);
    char *scratch = gather_is_contiguous(&tensor) ? NULL : xmalloc(GATHER_SCRATCH_SIZE);
    char *runs = from / run == (to - 1) / run ? NULL : xmalloc((to - from) * size);
    bool ok = gather(&tensor, from, to - from, runs ? runs : out + (place_in_whole(stored, piece, from) - first) * size,
                     scratch, err);
    for (uint64_t n = from, count; ok && runs && n < to; n += count) {
        count = MIN(run - n % run, to - n);
        memcpy(out + (place_in_whole(stored, piece, n) - first) * size, runs + (n - from) * size, count * size);
    }
    free(runs);
    free(scratch);
    return ok;
}

/* The bytes of a file that would hold the whole tensor in row-major order. */
static bool fetch_from_pieces(const void *source, char *out, size_t size, uint64_t offset, struct error *err)
{
    const struct stored_tensor *stored = source;
    uint64_t first = offset / dtypes[stored->dtype].size, end = first + size / dtypes[stored->dtype].size;
    size_t at = 0;

    for (size_t above = stored->piece_count; at < above;) {
        size_t middle = (at + above) / 2;

        if (stored->pieces[middle].reach > first)
            above = middle;
        else
            at = middle + 1;
    }
    for (; at < stored->piece_count && stored->pieces[at].first < end; at++)
        if (!fetch_piece(stored, &stored->pieces[at], first, end, out, err))
            return false;
    return true;
}

/* How far `step` elements of the row-major order lead in the file. Adds that many such steps to `indexes`. */
static uint64_t step_in_file(const struct tensor *file, uint64_t step, uint64_t times, uint64_t *indexes)
{
    uint64_t distance = 0;

    for (unsigned dim = file->dims; dim-- > 0; step /= file->sizes[dim]) {
        uint64_t index = dim ? step % file->sizes[dim] : step;

        indexes[dim] += index * times;
        distance += index * file->strides[dim];
    }
    return distance;
}

/* Fails if the view runs from one row into the next where the file has something between them. */
static bool view_only_piece(const struct stored_tensor *stored, const struct tensor_view *view, struct tensor *tensor)
{
    uint64_t indexes[TENSOR_DIMS_MAX] = {0};
    struct tensor file;

    open_piece(stored, stored->pieces, &file);
    *tensor = file;
    tensor->start += step_in_file(&file, view->start, 1, indexes) * dtypes[stored->dtype].size;
    for (unsigned dim = 0; dim < view->dims; dim++)
        tensor->strides[dim] = step_in_file(&file, view->strides[dim], view->sizes[dim] - 1, indexes);
    for (unsigned dim = 0; dim < file.dims; dim++)
        if (indexes[dim] >= file.sizes[dim])
            return false;
    return true;
}

void stored_view(const struct stored_tensor *stored, const struct tensor_view *view, struct tensor *tensor)
{
    if (stored->piece_count > 1 || !view_only_piece(stored, view, tensor)) {
        *tensor = (struct tensor){TENSOR_FILE,
                                  stored->dtype,
                                  .path = stored->pieces->path,
                                  .fd = -1,
                                  .start = view->start * dtypes[stored->dtype].size,
                                  .fetch = fetch_from_pieces,
                                  .source = stored};
        memcpy(tensor->strides, view->strides, sizeof view->strides);
    }
    memcpy(tensor->sizes, view->sizes, sizeof view->sizes);
    tensor->dims = view->dims;
    tensor->big_endian = stored->big_endian;
    tensor->negated = stored->negated;
    tensor->conjugated = stored->conjugated;
}
