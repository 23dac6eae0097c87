/* One rank of a recording, through the reader and all that judges it. */
#include "tests/support/recording_check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;

    recording_check((struct str){(const char *)data, size}, &err);
    return 0;
}
