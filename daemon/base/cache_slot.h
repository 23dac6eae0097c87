/* cache_slot.h - the place of a key in a small cache, where a clash costs only time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Below 2^bits. Every bit of the key counts. */
static inline size_t cache_slot(uint64_t key, unsigned bits)
{
    return key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
}
