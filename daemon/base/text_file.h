/* text_file.h - a file's bytes as UTF-8 text, without a byte-order mark. Errors name the path.
 *
 * A byte-order mark names the encoding, and a file without one is UTF-8, which is not checked here. What is given in
 * place of text by mistake, such as an archive, is refused for what it is.
 */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

/* UTF-8 stays in the file, and may have any size. UTF-16 is converted whole. */
struct text_file {
    int fd;
    uint64_t start, size; /* Of the text. */
    struct buffer converted;
};

/* `limit` is the most bytes to convert. Call text_file_close() whether or not it succeeds. */
bool text_file_open(struct text_file *file, const char *path, uint64_t limit, struct error *err);
/* As file_read_at(), with offsets in the text. */
ssize_t text_file_read_at(const struct text_file *file, char *data, size_t size, uint64_t offset);
void text_file_close(struct text_file *file);

/* Replaces `content` with the whole text of a file of at most `limit` bytes. */
bool file_read_text(const char *path, uint64_t limit, struct buffer *content, struct error *err);
