/* One rank of a recording, through the reader and all that judges it. */
#include "tests/support/recording_check.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    if (seed % 4 == 0)
        return LLVMFuzzerMutate(data, size, most);
    recording_change((char *)data, size, &(uint64_t){seed});
    return size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;

    recording_check((struct str){(const char *)data, size}, &err);
    return 0;
}
