#include "engine/measure/operand.h"

#include "engine/formats/format.h"
#include "engine/formats/spelling.h"
#include "engine/formats/tensor/tensor_file.h"
#include "engine/tensor/reader.h"

/* A fused projection stacks its parts' weights by rows, and so puts their outputs side by side. */
static bool join_files(struct operand *operand, enum section section, struct error *err)
{
    for (size_t i = 0; i < operand->file_count; i++)
        tensor_squeeze(&operand->files[i]);
    unsigned dim = section == SECTION_OUTPUT && operand->files[0].dims > 1;
    return tensor_concatenate(&operand->tensor, operand->files, operand->file_count, dim, err) ||
           error_prefix(err, "%s", operand->files[0].path);
}

bool operand_open_parts(struct operand *operand, const struct dump *dump, const struct value *value,
                        const struct dumped_value *rest, struct error *err)
{
    const struct dumped_value first = {NULL, value, value->place->section == SECTION_INPUT ? NULL : rest};
    size_t count = 0;

    for (const struct dumped_value *part = &first; part; part = part->next)
        count++;
    *operand = (struct operand){.files = NULL};
    operand->files = ARENA_ARRAY(&operand->arena, struct tensor, count);
    for (const struct dumped_value *part = &first; part; part = part->next) {
        const char *path = dump->format->tensor_path(&operand->arena, dump, part->value, err);

        if (!path || !tensor_open(&operand->files[operand->file_count++], path, err))
            return false;
    }
    operand->tensor = operand->files[0];
    return count == 1 || join_files(operand, value->place->section, err);
}

bool operand_open(struct operand *operand, const struct dump *dump, const struct value *value, struct error *err)
{
    return operand_open_parts(operand, dump, value, NULL, err);
}

void operand_close(struct operand *operand)
{
    for (size_t i = 0; i < operand->file_count; i++)
        tensor_close(&operand->files[i]);
    arena_free(&operand->arena);
}

/* The keyword argument that holds the group sizes of the op that gave `output`, or NULL. */
static const struct value *find_group_sizes(const struct dump *dump, const struct value *output)
{
    const struct call *call = output->place->section == SECTION_OUTPUT ? dump_find(dump, value_saved_by(output)) : NULL;

    for (size_t i = 0; call && i < call->value_count; i++)
        if (value_is_argument(&call->values[i], call->callee->op->group_sizes))
            return &call->values[i];
    return NULL;
}

/* A file that cannot be read gets its note on its own line. */
static bool sum_integers(const struct dump *dump, const struct value *value, double *sum)
{
    struct operand sizes;
    struct error err;
    double numbers[256];
    bool ok = operand_open(&sizes, dump, value, &err) && dtypes[sizes.tensor.dtype].family == FAMILY_INTEGER;
    uint64_t count = ok ? tensor_count(&sizes.tensor) : 0;
    struct tensor_reader *reader = tensor_reader_create(&sizes.arena, &sizes.tensor, count, &kernel_portable);

    *sum = 0;
    for (uint64_t first = 0; ok && first < count; first += ARRAY_LEN(numbers)) {
        size_t size = MIN(count - first, ARRAY_LEN(numbers));
        ok = tensor_read(reader, READ_REAL, first, size, numbers, &err);
        for (size_t i = 0; ok && i < size; i++)
            *sum += numbers[i];
    }
    operand_close(&sizes);
    return ok;
}

void operand_clear_garbage_rows(struct operand *operand, const struct dump *dump, const struct value *value)
{
    const struct value *sizes = find_group_sizes(dump, value);
    struct tensor *tensor = &operand->tensor;
    unsigned dim = 0;
    double rows;

    /* A batch of one is not the rows, but the 1 of [1, N] is. */
    while (dim + 2 < tensor->dims && tensor->sizes[dim] == 1)
        dim++;
    if (!sizes || operand->file_count > 1 || tensor->dims == 0 || !sum_integers(dump, sizes, &rows) || rows < 0 ||
        rows >= (double)tensor->sizes[dim])
        return;
    struct tensor *parts = ARENA_ARRAY(&operand->arena, struct tensor, 2);
    struct error err;
    parts[0] = parts[1] = *tensor;
    tensor_slice(&parts[0], dim, 0, (uint64_t)rows, 1);
    parts[1].kind = TENSOR_ZEROS;
    parts[1].sizes[dim] -= (uint64_t)rows;
    tensor_concatenate(tensor, parts, 2, dim, &err); /* They fit, being the two ends of one tensor. */
}
