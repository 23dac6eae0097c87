#include "engine/tensor/gather.h"

#include "base/file.h"

/* Reading through a gap of this many bytes costs about as much as another system call. */
enum { GAP_MAX = 4096 };

/* All in bytes but the size. */
struct axis {
    uint64_t size, file_step, out_step;
};

struct box {
    const struct tensor *tensor;
    size_t element_size;
    char *scratch;
    struct axis axes[TENSOR_DIMS_MAX]; /* By file_step, largest first. */
    unsigned count;
};

void gather_simplify(struct tensor *tensor)
{
    unsigned kept = 0;

    tensor_squeeze(tensor);
    for (unsigned i = 0; i < tensor->dims; i++) {
        uint64_t size = tensor->sizes[i], stride = tensor->strides[i];
        if (kept && tensor->strides[kept - 1] == size * stride)
            size *= tensor->sizes[--kept];
        tensor->sizes[kept] = size;
        tensor->strides[kept++] = stride;
    }
    tensor->dims = kept;
}

static bool read_bytes(const struct tensor *tensor, char *out, size_t size, uint64_t offset, struct error *err)
{
    if (tensor->fetch)
        return tensor->fetch(tensor->source, out, size, offset, err);
    ssize_t count = file_read_at(tensor->fd, out, size, offset);
    if (count < 0)
        return error_errno(err, "%s", tensor->path);
    return (size_t)count == size || error_set(err, "%s: was cut off while it was being read", tensor->path);
}

static inline __attribute__((always_inline)) void copy_sized(struct axis axis, char *out, const char *from, size_t size)
{
    for (uint64_t i = 0; i < axis.size; i++)
        memcpy(out + i * axis.out_step, from + i * axis.file_step, size);
}

/* A constant size turns each memcpy into one move. */
static void copy_along(struct axis axis, char *out, const char *from, size_t size)
{
    if (axis.file_step == size && axis.out_step == size)
        memcpy(out, from, axis.size * size);
    else if (size == 1)
        copy_sized(axis, out, from, 1);
    else if (size == 2)
        copy_sized(axis, out, from, 2);
    else if (size == 4)
        copy_sized(axis, out, from, 4);
    else if (size == 8)
        copy_sized(axis, out, from, 8);
    else
        copy_sized(axis, out, from, size);
}

/* Walks the axes from `level` on, with `inner` as the innermost loop. */
static void scatter(const struct box *box, unsigned level, unsigned inner, char *out, const char *from)
{
    level += level == inner;
    if (level == box->count) {
        copy_along(box->axes[inner], out, from, box->element_size);
        return;
    }
    struct axis axis = box->axes[level];
    for (uint64_t i = 0; i < axis.size; i++)
        scatter(box, level + 1, inner, out + i * axis.out_step, from + i * axis.file_step);
}

/* Writing neighbours is the kindest to the cache, unless there are too few to pay for the loop. */
static unsigned best_inner_axis(const struct box *box, unsigned level)
{
    unsigned longest = level;

    for (unsigned i = level; i < box->count; i++) {
        if (box->axes[i].out_step == box->element_size && box->axes[i].size >= 8)
            return i;
        if (box->axes[i].size > box->axes[longest].size)
            longest = i;
    }
    return longest;
}

static uint64_t span_from(const struct box *box, unsigned level)
{
    uint64_t span = box->element_size;

    for (unsigned i = level; i < box->count; i++)
        span += (box->axes[i].size - 1) * box->axes[i].file_step;
    return span;
}

/* Halves the outermost axis until the box is small and dense enough for one read. Each call halves the
 * box or drops an axis, which bounds the depth. */
static bool read_box(struct box *box, unsigned level, uint64_t offset, char *out, struct error *err)
{
    if (level == box->count)
        return read_bytes(box->tensor, out, box->element_size, offset, err);
    struct axis *axis = &box->axes[level];
    uint64_t size = axis->size, span = span_from(box, level);
    if (size == 1)
        return read_box(box, level + 1, offset, out, err);
    if (span <= GATHER_SCRATCH_SIZE && axis->file_step <= span_from(box, level + 1) + GAP_MAX) {
        if (!read_bytes(box->tensor, box->scratch, span, offset, err))
            return false;
        scatter(box, level, best_inner_axis(box, level), out, box->scratch);
        return true;
    }
    uint64_t half = size / 2;
    axis->size = half;
    bool ok = read_box(box, level, offset, out, err);
    axis->size = size - half;
    ok = ok && read_box(box, level, offset + half * axis->file_step, out + half * axis->out_step, err);
    axis->size = size;
    return ok;
}

static void add_axis(struct box *box, struct axis axis)
{
    unsigned at = box->count++;

    for (; at > 0 && box->axes[at - 1].file_step < axis.file_step; at--)
        box->axes[at] = box->axes[at - 1];
    box->axes[at] = axis;
}

/* Sets the axes of the largest box that starts at element `first` and has at most `limit` elements.
 * Returns their number. */
static uint64_t shape_box(struct box *box, uint64_t first, uint64_t limit)
{
    const struct tensor *tensor = box->tensor;
    uint64_t elements = 1;

    box->count = 0;
    for (unsigned dim = tensor->dims; dim-- > 0;) {
        uint64_t whole = tensor->sizes[dim], size = MIN(whole - first / elements % whole, limit / elements);
        add_axis(box, (struct axis){size, tensor->strides[dim] * box->element_size, elements * box->element_size});
        elements *= size;
        if (size < whole)
            break;
    }
    return elements;
}

static uint64_t file_offset(const struct tensor *tensor, uint64_t index)
{
    uint64_t element = 0;

    for (unsigned dim = tensor->dims; dim-- > 0; index /= tensor->sizes[dim])
        element += index % tensor->sizes[dim] * tensor->strides[dim];
    return tensor->start + element * dtypes[tensor->dtype].size;
}

bool gather(const struct tensor *tensor, uint64_t first, size_t count, char *out, char *scratch, struct error *err)
{
    size_t size = dtypes[tensor->dtype].size;

    if (gather_is_contiguous(tensor))
        return read_bytes(tensor, out, count * size, tensor->start + first * size, err);
    struct box box = {.tensor = tensor, .element_size = size, .scratch = scratch};
    for (size_t done = 0, elements; done < count; done += elements) {
        elements = shape_box(&box, first + done, count - done);
        if (!read_box(&box, 0, file_offset(tensor, first + done), out + done * size, err))
            return false;
    }
    return true;
}
