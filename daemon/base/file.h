/* file.h - reading and writing users' files without surprises. Errors name the path. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

/* Opens a regular file for reading and gives its size; -1 on failure. Never blocks on a FIFO. */
int file_open(const char *path, uint64_t *size, struct error *err);

/* Reads until `size` bytes or the end of the file. Returns the count, or -1 with errno set.
 * Dumps are read and never mapped, because a trainer may rewrite one at any time. */
ssize_t file_read_at(int fd, void *data, size_t size, uint64_t offset);

/* Replaces `content` with a whole file of at most `limit` bytes. */
bool file_read(const char *path, uint64_t limit, struct buffer *content, struct error *err);

/* Returns false with errno set. */
bool file_write_all(int fd, const void *data, size_t size);
/* Likewise; errno is EEXIST if the name is taken. */
bool file_move_without_replacing(const char *from, const char *to);

/* Closes every descriptor from `first` on, as closefrom() does since glibc 2.34. Returns false with errno set. */
bool file_close_from(int first);

/* As `mkdir -p`. */
bool folder_create(const char *path, mode_t mode, struct error *err);
/* These follow symbolic links. */
bool path_is_folder(const char *path);
bool path_exists(const char *path);
bool path_is_same(const char *first, const char *second);
