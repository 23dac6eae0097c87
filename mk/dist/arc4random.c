/* Debian's expat salts its hash tables with this function, which glibc has only since 2.36. */
#include <stdlib.h>
#include <unistd.h>

void arc4random_buf(void *bytes, size_t count)
{
    if (getentropy(bytes, count) != 0)
        abort();
}
