/* A checkpoint of any format, with all its files. */
#include "tests/support/checkpoint_check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;

    if (size)
        checkpoint_check((struct str){(const char *)data, size}, &err);
    return 0;
}
