/* A .pt or .npy file. Whatever opens can be read to its last element, and equals itself. */
#include <stdlib.h>

#include "engine/formats/tensor/tensor_file.h"
#include "engine/tensor/metrics.h"
#include "engine/tensor/reader.h"
#include "tests/support/scratch.h"

enum { ELEMENTS_MAX = 4096 };

static bool reads_its_end(const struct tensor *tensor, uint64_t count)
{
    static double numbers[ELEMENTS_MAX];
    struct arena arena = {0};
    struct error err;
    struct tensor_reader *reader = tensor_reader_create(&arena, tensor, count, kernel_fastest());
    size_t size = MIN(count, ELEMENTS_MAX);
    bool ok = tensor_read(reader, READ_REAL, count - size, size, numbers, &err);

    arena_free(&arena);
    return ok;
}

static bool equals_itself(const struct tensor *tensor)
{
    struct difference difference;
    struct meter meter;
    struct error err;

    meter_init(&meter, NULL);
    bool ok = tensors_measure(&meter, tensor, tensor, NULL, &difference, &err);
    meter_fini(&meter);
    return ok && difference.sums.error_square == 0 && !difference.nonfinite_differs && !difference.imaginary_differs;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct tensor tensor;
    struct error err;

    if (!tensor_open(&tensor, scratch_write("tensor", (struct str){(const char *)data, size}), &err))
        return 0;
    uint64_t count = tensor_count(&tensor);
    if (!reads_its_end(&tensor, count) || (count > 0 && count <= ELEMENTS_MAX && !equals_itself(&tensor)))
        abort();
    tensor_close(&tensor);
    return 0;
}
