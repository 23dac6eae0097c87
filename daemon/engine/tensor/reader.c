#include "engine/tensor/reader.h"

#include <assert.h>

#include "engine/tensor/gather.h"

enum {
    /* The windows of both sides stay in the L2 cache between the system's copy and their use. */
    CONTIGUOUS_WINDOW = 128 << 10,
    /* The more rows of a transposed tensor that a window holds, the more elements each read brings. */
    STRIDED_WINDOW = 4 << 20,
    CACHE_LINE = 64,
};

struct tensor_reader {
    struct tensor tensor;
    const struct kernel *kernel;
    struct arena *arena;
    uint64_t end;

    /* Of a file: `held` raw elements from `first` on. */
    char *window, *scratch;
    uint64_t first;
    size_t held, capacity;

    struct tensor_reader **parts;
    uint64_t inner; /* Of a concatenation: the elements under one index of the joined dimension. */
};

/* A part's share of each row of a concatenation, and that row. */
static uint64_t run_length(const struct tensor_reader *reader, const struct tensor *tensor)
{
    return tensor->sizes[reader->tensor.joined_dim] * reader->inner;
}

static void create_parts(struct tensor_reader *reader, const struct tensor *tensor)
{
    uint64_t before = 0;

    reader->parts = ARENA_ARRAY(reader->arena, struct tensor_reader *, tensor->part_count);
    reader->inner = 1;
    for (unsigned dim = tensor->joined_dim + 1; dim < tensor->dims; dim++)
        reader->inner *= tensor->sizes[dim];
    for (size_t i = 0; i < tensor->part_count; i++) {
        uint64_t end = reader->end;
        if (tensor->kind == TENSOR_CONCATENATION) {
            uint64_t row = run_length(reader, tensor), run = run_length(reader, &tensor->parts[i]), rest = end % row;
            end = end / row * run + MIN(rest - MIN(rest, before), run);
            before += run;
        }
        reader->parts[i] = tensor_reader_create(reader->arena, &tensor->parts[i], end, reader->kernel);
    }
}

struct tensor_reader *tensor_reader_create(struct arena *arena, const struct tensor *tensor, uint64_t end,
                                           const struct kernel *kernel)
{
    struct tensor_reader *reader = ARENA_NEW(arena, struct tensor_reader);

    *reader = (struct tensor_reader){*tensor, kernel, arena, end, .window = NULL};
    if (end && tensor->kind == TENSOR_FILE)
        gather_simplify(&reader->tensor);
    else if (end && tensor->kind != TENSOR_ZEROS)
        create_parts(reader, tensor);
    return reader;
}

/* Left to the first read, because most parts of a long concatenation are never reached. */
static void make_window(struct tensor_reader *reader, uint64_t first)
{
    bool contiguous = gather_is_contiguous(&reader->tensor);
    size_t size = dtypes[reader->tensor.dtype].size;

    reader->capacity = MIN((contiguous ? CONTIGUOUS_WINDOW : STRIDED_WINDOW) / size, reader->end - first);
    char *memory = arena_alloc(reader->arena, reader->capacity * size + CACHE_LINE);
    reader->window = memory + -(uintptr_t)memory % CACHE_LINE;
    reader->scratch = contiguous ? NULL : arena_alloc(reader->arena, GATHER_SCRATCH_SIZE);
}

static bool window_holds(const struct tensor_reader *reader, uint64_t element)
{
    return element >= reader->first && element - reader->first < reader->held;
}

/* Makes the window hold element `first`. */
static bool move_window(struct tensor_reader *reader, uint64_t first, struct error *err)
{
    if (window_holds(reader, first))
        return true;
    if (!reader->window)
        make_window(reader, first);
    size_t count = MIN(reader->capacity, reader->end - first);
    reader->held = 0;
    if (!gather(&reader->tensor, first, count, reader->window, reader->scratch, err))
        return false;
    if (reader->tensor.big_endian != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__))
        dtype_swap_bytes(reader->tensor.dtype, reader->window, count);
    reader->first = first;
    reader->held = count;
    return true;
}

static void decode(const struct tensor_reader *reader, enum reading reading, const char *raw, size_t count, void *out)
{
    const struct tensor *tensor = &reader->tensor;
    size_t negated = tensor->negated != (tensor->conjugated && reading == READ_IMAGINARY) ? count : 0;

    if (reading == READ_FLOATS) {
        dtype_to_floats(tensor->dtype, reader->kernel, out, raw, count);
        for (float *number = out; negated > 0; negated--, number++)
            *number = -*number;
    } else {
        dtype_to_doubles(tensor->dtype, reading, reader->kernel, out, raw, count);
        for (double *number = out; negated > 0; negated--, number++)
            *number = -*number;
    }
}

/* Each of the next three reads from 1 to `count` elements and returns how many, or 0 on failure. */

static size_t read_from_file(struct tensor_reader *reader, enum reading reading, uint64_t first, size_t count,
                             void *out, struct error *err)
{
    if (!move_window(reader, first, err))
        return 0;
    size_t at = first - reader->first;
    count = MIN(count, reader->held - at);
    decode(reader, reading, reader->window + at * dtypes[reader->tensor.dtype].size, count, out);
    return count;
}

static size_t read_from_concatenation(struct tensor_reader *reader, enum reading reading, uint64_t first, size_t count,
                                      void *out, struct error *err)
{
    uint64_t row = run_length(reader, &reader->tensor), at = first % row, run;
    size_t part = 0;

    for (; at >= (run = run_length(reader, &reader->tensor.parts[part])); part++)
        at -= run;
    count = MIN(count, run - at);
    return tensor_read(reader->parts[part], reading, first / row * run + at, count, out, err) ? count : 0;
}

static size_t read_from_sum(struct tensor_reader *reader, enum reading reading, uint64_t first, size_t count,
                            double *out, struct error *err)
{
    double terms[512];

    assert(reading != READ_FLOATS);
    count = MIN(count, ARRAY_LEN(terms));
    memset(out, 0, count * sizeof *terms);
    for (size_t part = 0; part < reader->tensor.part_count; part++) {
        if (!tensor_read(reader->parts[part], reading, first, count, terms, err))
            return 0;
        for (size_t i = 0; i < count; i++)
            out[i] += terms[i];
    }
    return count;
}

bool tensor_read(struct tensor_reader *reader, enum reading reading, uint64_t first, size_t count, void *out,
                 struct error *err)
{
    enum tensor_kind kind = reader->tensor.kind;
    size_t size = reading == READ_FLOATS ? sizeof(float) : sizeof(double);

    assert(first + count <= reader->end);
    for (size_t step = count; count > 0; first += step, count -= step) {
        if (kind == TENSOR_FILE)
            step = read_from_file(reader, reading, first, count, out, err);
        else if (kind == TENSOR_CONCATENATION)
            step = read_from_concatenation(reader, reading, first, count, out, err);
        else if (kind == TENSOR_SUM)
            step = read_from_sum(reader, reading, first, count, out, err);
        else
            memset(out, 0, count * size);
        if (step == 0)
            return false;
        out = (char *)out + step * size;
    }
    return true;
}

const void *tensor_peek(struct tensor_reader *reader, uint64_t first, size_t count)
{
    struct error ignored; /* The caller's next step is a read, which meets it again. */

    if (reader->tensor.kind != TENSOR_FILE || reader->tensor.negated || !move_window(reader, first, &ignored) ||
        !window_holds(reader, first + count - 1))
        return NULL;
    return reader->window + (first - reader->first) * dtypes[reader->tensor.dtype].size;
}
