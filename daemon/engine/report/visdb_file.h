/* visdb_file.h - a file that any number of threads append to side by side.
 *
 * The first failure sticks and stops all later work, so callers ask for it only now and then.
 */
#pragma once

#include <stdatomic.h>

#include "base/str.h"

/* Set `fd`, and zero the rest. */
struct shared_file {
    int fd;
    atomic_uint_fast64_t reserved;
    atomic_int failure; /* An errno value, or 0. */
};

struct extent {
    uint64_t offset, size;
};

/* Returns the offset of `size` bytes that nobody else will get. */
uint64_t shared_file_reserve(struct shared_file *file, uint64_t size);
void shared_file_write(struct shared_file *file, uint64_t offset, const void *data, size_t size);
/* Reserves and writes. */
struct extent shared_file_append(struct shared_file *file, struct str data);
bool shared_file_read(struct shared_file *file, uint64_t offset, void *data, size_t size);

void shared_file_fail(struct shared_file *file, int errno_value);
