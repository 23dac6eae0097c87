/* bytes.h - integers in binary formats. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* An unsigned little-endian integer of at most 8 bytes, at any alignment. */
static inline uint64_t little_endian(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    uint64_t number = 0;

    while (size--)
        number = number << 8 | bytes[size];
    return number;
}
