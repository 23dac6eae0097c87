/* zip_writer.h - builds zip archives for tests. All zeros is an empty one. */
#pragma once

#include "base/buffer.h"

struct zip_writer {
    bool deflate, zip64; /* For the members added from now on; zip64 also for the end records. */
    size_t padding;      /* Of the local headers' extra field. */
    struct buffer file, directory;
    size_t count;
};

void zip_writer_add(struct zip_writer *writer, const char *name, struct str content);
/* Returns the archive, which the caller frees. */
struct buffer zip_writer_finish(struct zip_writer *writer, struct str comment);

void buffer_add_little_endian(struct buffer *out, uint64_t number, size_t size);
