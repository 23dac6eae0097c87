/* The pickle of a .pt file on its own, where a mutation need not keep an archive's offsets right. */
#include <stdlib.h>

#include "engine/formats/tensor/pickle.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str pickle = {(const char *)data, size}, key;
    struct arena arena = {0};
    struct tensor tensor = {0};
    struct storage storage;
    struct error err;
    const struct pickled *item = pickle_load(&arena, pickle, PICKLE_OF_TENSOR, &err);

    if (item) {
        pickled_describe(item, &tensor, &storage, &key);
        if (tensor.dims > TENSOR_DIMS_MAX || tensor.dtype >= STORED_DTYPE_COUNT || !str_contains(pickle, key))
            abort();
    }
    pickled_get(pickle_load(&arena, pickle, PICKLE_OF_CHECKPOINT, &err), "args", ITEM_UNSET);
    arena_free(&arena);
    return 0;
}
