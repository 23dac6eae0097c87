/* writeback.h - has the disk work on a large file while the job still computes it, which shortens the final sync.
 *
 * These are hints to the kernel. They fail silently, and make nothing durable.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Tells that the bytes from `start` up to `end` were written. Any thread may, in roughly the file's order.
 * Unless the file `is_read_back`, what lies far behind also leaves the page cache. The next writes then reuse its
 * memory, which is much faster than taking fresh pages under the file's lock, and evicts nothing of a trainer's. */
void writeback_advance(int fd, uint64_t start, uint64_t end, bool is_read_back);

/* Starts on all that is left. */
void writeback_flush(int fd);
