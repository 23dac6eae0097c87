/* The pickle of a .pt file on its own, where a mutation need not keep an archive's offsets right. */
#include <stdlib.h>

#include "engine/formats/tensor/readers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str pickle = {(const char *)data, size}, key;
    struct tensor tensor = {0};
    struct storage storage;
    struct error err;

    if (pickle_read(pickle, &tensor, &storage, &key, &err) &&
        (tensor.dims > TENSOR_DIMS_MAX || tensor.dtype >= STORED_DTYPE_COUNT || !str_contains(pickle, key)))
        abort();
    return 0;
}
