/* visdb_file.h - a file that any number of threads append to side by side.
 *
 * The first failure sticks and stops all later work, so callers ask for it only now and then.
 */
#pragma once

#include <stdatomic.h>

#include "base/str.h"

enum { LOCK_OFFSET = 1 << 30 }; /* SQLite locks bytes here, and never uses their page. */

/* Set `fd` and `lock_size`, and zero the rest. */
struct shared_file {
    int fd;
    size_t lock_size; /* Offsets are consecutive, but in the file they step over this many bytes at LOCK_OFFSET. */
    atomic_uint_fast64_t reserved;
    atomic_int failure; /* An errno value, or 0. */
};

struct extent {
    uint64_t offset, size;
};

static inline uint64_t shared_file_place(const struct shared_file *file, uint64_t offset)
{
    return offset < LOCK_OFFSET ? offset : offset + file->lock_size;
}

/* Returns the offset of `size` bytes that nobody else will get. */
uint64_t shared_file_reserve(struct shared_file *file, uint64_t size);
void shared_file_write(struct shared_file *file, uint64_t offset, const void *data, size_t size);
/* Reserves and writes. */
struct extent shared_file_append(struct shared_file *file, struct str data);
bool shared_file_read(struct shared_file *file, uint64_t offset, void *data, size_t size);

void shared_file_fail(struct shared_file *file, int errno_value);
