#include "tests/support/zip_writer.h"

#include <zlib.h>

void buffer_add_little_endian(struct buffer *out, uint64_t number, size_t size)
{
    for (size_t i = 0; i < size; i++, number >>= 8)
        buffer_add_char(out, (char)number);
}

#define put buffer_add_little_endian

static void add_deflated(struct buffer *out, struct str content)
{
    enum { ZLIB_HEADER = 2, ZLIB_TRAILER = 4 };
    struct buffer wrapped = {0};
    uLong size = compressBound(content.len);

    compress((Bytef *)buffer_reserve(&wrapped, size), &size, (const Bytef *)content.data, content.len);
    buffer_add_bytes(out, wrapped.data + ZLIB_HEADER, size - ZLIB_HEADER - ZLIB_TRAILER);
    buffer_free(&wrapped);
}

void zip_writer_add(struct zip_writer *writer, const char *name, struct str content)
{
    struct buffer *file = &writer->file, *entry = &writer->directory;
    size_t header = file->len;

    buffer_add(file, STR("PK\3\4"));
    put(file, 0, 22);
    put(file, strlen(name), 2);
    put(file, writer->padding, 2);
    buffer_add(file, str_from(name));
    put(file, 0, writer->padding);
    size_t start = file->len;
    (writer->deflate ? add_deflated : buffer_add)(file, content);

    buffer_add(entry, STR("PK\1\2"));
    put(entry, 0, 6);
    put(entry, writer->deflate ? Z_DEFLATED : 0, 6);
    put(entry, crc32(0, (const Bytef *)content.data, (uInt)content.len), 4);
    put(entry, writer->zip64 ? UINT32_MAX : file->len - start, 4);
    put(entry, writer->zip64 ? UINT32_MAX : content.len, 4);
    put(entry, strlen(name), 2);
    put(entry, writer->zip64 ? 28 : 0, 12);
    put(entry, writer->zip64 ? UINT32_MAX : header, 4);
    buffer_add(entry, str_from(name));
    if (writer->zip64) {
        buffer_add(entry, STR("\1\0\x18\0"));
        put(entry, content.len, 8);
        put(entry, file->len - start, 8);
        put(entry, header, 8);
    }
    writer->count++;
}

struct buffer zip_writer_finish(struct zip_writer *writer, struct str comment)
{
    struct buffer *file = &writer->file;
    size_t start = file->len, size = writer->directory.len;

    buffer_add(file, buffer_str(&writer->directory));
    buffer_free(&writer->directory);
    if (writer->zip64) {
        buffer_add(file, STR("PK\6\6"));
        put(file, 44, 20);
        put(file, writer->count, 8);
        put(file, writer->count, 8);
        put(file, size, 8);
        put(file, start, 8);
        buffer_add(file, STR("PK\6\7\0\0\0\0"));
        put(file, start + size, 8);
        put(file, 1, 4);
    }
    buffer_add(file, STR("PK\5\6\0\0\0\0"));
    put(file, writer->count, 2);
    put(file, writer->count, 2);
    put(file, writer->zip64 ? UINT32_MAX : size, 4);
    put(file, writer->zip64 ? UINT32_MAX : start, 4);
    put(file, comment.len, 2);
    buffer_add(file, comment);
    return *file;
}
