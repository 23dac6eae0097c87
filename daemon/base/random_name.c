#include "base/random_name.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

bool random_name(char name[RANDOM_NAME_SIZE], struct error *err)
{
    uint64_t random[2];

    if (getentropy(random, sizeof random) != 0)
        return error_errno(err, "cannot get random numbers");
    snprintf(name, RANDOM_NAME_SIZE, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    return true;
}
