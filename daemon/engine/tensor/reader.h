/* reader.h - a tensor's elements as numbers, in logical row-major order, in bounded memory.
 *
 * A reader fetches ahead, so short reads in rising order cost no more than long ones. Reading both
 * components of one run fetches it once. It belongs to one thread and lives as long as its arena, of
 * which it takes 128 KiB for each contiguous file and up to 4 MiB for each strided one.
 */
#pragma once

#include "base/arena.h"
#include "engine/tensor/tensor.h"

struct tensor_reader;

/* It reads, and fetches, only the elements before `end`, which is at most the tensor's count. */
struct tensor_reader *tensor_reader_create(struct arena *arena, const struct tensor *tensor, uint64_t end,
                                           const struct kernel *kernel);

/* Fills `out` with doubles or floats. Fails if a file has shrunk or cannot be read, and then names it. */
bool tensor_read(struct tensor_reader *reader, enum reading reading, uint64_t first, size_t count, void *out,
                 struct error *err);

/* The same elements undecoded, in the tensor's dtype and this machine's byte order, until the next call. NULL
 * whenever that would take a copy or fails: read them then. */
const void *tensor_peek(struct tensor_reader *reader, uint64_t first, size_t count);
