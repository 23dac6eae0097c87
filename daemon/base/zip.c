#include "base/zip.h"

#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/file.h"

enum {
    END_SIZE = 22,
    LOCATOR_SIZE = 20,
    END64_SIZE = 56,
    ENTRY_SIZE = 46,
    LOCAL_SIZE = 30,
    COMMENT_MAX = 0xffff,
    USUAL_TAIL = 256, /* Holds the end records of an archive without a long comment. */
    DIRECTORY_MAX = 16 << 20,
    PIECE_SIZE = 32 << 10,
    EXTRA_ZIP64 = 1,
};

struct zip_extent {
    uint64_t offset, size;
};

static bool lies_inside(const struct zip *zip, uint64_t offset, uint64_t size)
{
    return offset <= zip->file_size && size <= zip->file_size - offset;
}

static bool cut_off(struct error *err)
{
    return error_set(err, "the zip archive is cut off");
}

static bool damaged_directory(struct error *err)
{
    return error_set(err, "the zip directory is damaged");
}

static bool read_exactly(const struct zip *zip, void *data, size_t size, uint64_t offset, struct error *err)
{
    ssize_t count = lies_inside(zip, offset, size) ? file_read_at(zip->fd, data, size, zip->start + offset) : 0;

    if (count < 0)
        return error_errno(err, "reading the zip archive");
    return (size_t)count == size || cut_off(err);
}

static bool load(struct zip *zip, struct zip_extent extent, struct error *err)
{
    zip->directory.len = 0;
    if (!read_exactly(zip, buffer_reserve(&zip->directory, extent.size), extent.size, extent.offset, err))
        return false;
    zip->directory.len = extent.size;
    return true;
}

static const char *find_end_record(struct str tail)
{
    for (size_t left = END_SIZE; left <= tail.len; left++) {
        const char *end = tail.data + tail.len - left;
        if (memcmp(end, "PK\5\6", 4) == 0 && little_endian(end + 20, 2) <= left - END_SIZE)
            return end;
    }
    return NULL;
}

static bool read_end64(const struct zip *zip, uint64_t offset, struct zip_extent *directory, struct error *err)
{
    char end[END64_SIZE] = "";

    if (!read_exactly(zip, end, sizeof end, offset, err))
        return false;
    *directory = (struct zip_extent){little_endian(end + 48, 8), little_endian(end + 40, 8)};
    return memcmp(end, "PK\6\6", 4) == 0 || damaged_directory(err);
}

static bool find_directory(struct zip *zip, struct zip_extent *directory, struct error *err)
{
    static const uint64_t tails[] = {USUAL_TAIL, LOCATOR_SIZE + END_SIZE + COMMENT_MAX};

    for (size_t i = 0; i < ARRAY_LEN(tails); i++) {
        uint64_t size = MIN(tails[i], zip->file_size);
        if (!load(zip, (struct zip_extent){zip->file_size - size, size}, err))
            return false;
        const char *end = find_end_record(buffer_str(&zip->directory));
        bool sees_locator = end && end - zip->directory.data >= LOCATOR_SIZE;
        if (sees_locator && memcmp(end - LOCATOR_SIZE, "PK\6\7", 4) == 0)
            return read_end64(zip, little_endian(end - LOCATOR_SIZE + 8, 8), directory, err);
        if (sees_locator || (end && size == zip->file_size)) {
            *directory = (struct zip_extent){little_endian(end + 16, 4), little_endian(end + 12, 4)};
            return true;
        }
    }
    return error_set(err, "the zip directory is missing: the file is cut off, or is not a zip archive");
}

static struct str find_extra(struct str extras, unsigned id)
{
    while (extras.len >= 4) {
        size_t end = MIN(4 + little_endian(extras.data + 2, 2), extras.len);
        if (little_endian(extras.data, 2) == id)
            return str_slice(extras, 4, end);
        extras = str_skip(extras, end);
    }
    return (struct str){0};
}

/* The zip64 field holds only those numbers that did not fit in the entry. */
static bool widen(struct zip_member *member, struct str wide)
{
    uint64_t *numbers[] = {&member->size, &member->packed_size, &member->header_offset};

    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        if (*numbers[i] != UINT32_MAX)
            continue;
        if (wide.len < 8)
            return false;
        *numbers[i] = little_endian(wide.data, 8);
        wide = str_skip(wide, 8);
    }
    return true;
}

static bool parse_entry(struct str *rest, struct zip_member *member)
{
    const char *entry = rest->data;

    if (rest->len < ENTRY_SIZE || memcmp(entry, "PK\1\2", 4) != 0)
        return false;
    size_t name_end = ENTRY_SIZE + little_endian(entry + 28, 2);
    size_t extra_end = name_end + little_endian(entry + 30, 2);
    size_t end = extra_end + little_endian(entry + 32, 2);
    if (end > rest->len)
        return false;
    *member = (struct zip_member){
        .name = str_slice(*rest, ENTRY_SIZE, name_end),
        .encrypted = entry[8] & 1,
        .method = (uint16_t)little_endian(entry + 10, 2),
        .crc = (uint32_t)little_endian(entry + 16, 4),
        .packed_size = little_endian(entry + 20, 4),
        .size = little_endian(entry + 24, 4),
        .header_offset = little_endian(entry + 42, 4),
    };
    struct str extras = str_slice(*rest, name_end, extra_end);
    *rest = str_skip(*rest, end);
    return widen(member, find_extra(extras, EXTRA_ZIP64));
}

bool zip_open(struct zip *zip, int fd, uint64_t file_size, struct error *err)
{
    return zip_open_at(zip, fd, 0, file_size, err);
}

bool zip_open_at(struct zip *zip, int fd, uint64_t start, uint64_t size, struct error *err)
{
    struct zip_extent directory = {0};

    *zip = (struct zip){.fd = fd, .start = start, .file_size = size};
    if (!find_directory(zip, &directory, err))
        return false;
    if (!lies_inside(zip, directory.offset, directory.size))
        return damaged_directory(err);
    if (directory.size > DIRECTORY_MAX)
        return error_set(err, "the zip directory has %" PRIu64 " bytes, and the limit is %d", directory.size,
                         DIRECTORY_MAX);
    if (!load(zip, directory, err))
        return false;
    zip->members = xcalloc(directory.size / ENTRY_SIZE + 1, sizeof *zip->members);
    for (struct str rest = buffer_str(&zip->directory); rest.len; zip->count++)
        if (!parse_entry(&rest, &zip->members[zip->count]))
            return damaged_directory(err);
    return true;
}

void zip_close(struct zip *zip)
{
    free(zip->members);
    buffer_free(&zip->directory);
    *zip = (struct zip){.fd = -1};
}

const struct zip_member *zip_find(const struct zip *zip, struct str name)
{
    for (size_t i = 0; i < zip->count; i++)
        if (str_equal(zip->members[i].name, name))
            return &zip->members[i];
    return NULL;
}

static bool locate(const struct zip *zip, const struct zip_member *member, uint64_t *offset, struct error *err)
{
    char local[LOCAL_SIZE] = "";

    if (member->encrypted)
        return error_set(err, "is encrypted");
    if (member->method == ZIP_STORED && member->size != member->packed_size)
        return damaged_directory(err);
    if (!read_exactly(zip, local, sizeof local, member->header_offset, err))
        return false;
    if (memcmp(local, "PK\3\4", 4) != 0)
        return error_set(err, "is not where the zip directory says");
    /* The directory does not have the local header's extra field, with which torch.save aligns the data. */
    *offset = member->header_offset + LOCAL_SIZE + little_endian(local + 26, 2) + little_endian(local + 28, 2);
    return lies_inside(zip, *offset, member->packed_size) || cut_off(err);
}

bool zip_locate(const struct zip *zip, const struct zip_member *member, uint64_t *offset, struct error *err)
{
    if (!locate(zip, member, offset, err))
        return error_prefix(err, "%.*s", STR_ARG(member->name));
    *offset += zip->start;
    return true;
}

struct stream {
    const struct zip *zip;
    const struct zip_member *member;
    struct zip_extent unread;
    zip_sink *sink;
    void *context;
};

static bool read_piece(struct stream *stream, char *piece, size_t *size, struct error *err)
{
    uint64_t offset = stream->unread.offset;

    *size = MIN(stream->unread.size, PIECE_SIZE);
    stream->unread = (struct zip_extent){offset + *size, stream->unread.size - *size};
    return read_exactly(stream->zip, piece, *size, offset, err);
}

static bool stream_stored(struct stream *stream, struct error *err)
{
    char piece[PIECE_SIZE];
    size_t size;

    while (stream->unread.size)
        if (!read_piece(stream, piece, &size, err) || !stream->sink(stream->context, (struct str){piece, size}, err))
            return false;
    return true;
}

static bool inflate_all(struct stream *stream, z_stream *inflater, struct error *err)
{
    char packed[PIECE_SIZE], piece[PIECE_SIZE];
    uint64_t total = 0;
    uLong crc = 0;
    int status = Z_OK;

    while (status == Z_OK) {
        if (inflater->avail_in == 0) {
            size_t size;
            if (!read_piece(stream, packed, &size, err))
                return false;
            inflater->next_in = (Bytef *)packed;
            inflater->avail_in = (uInt)size;
        }
        inflater->next_out = (Bytef *)piece;
        inflater->avail_out = sizeof piece;
        status = inflate(inflater, Z_NO_FLUSH);
        uInt made = sizeof piece - inflater->avail_out;
        total += made;
        if (total > stream->member->size)
            return error_set(err, "holds more than the %" PRIu64 " bytes that it claims", stream->member->size);
        crc = crc32(crc, (Bytef *)piece, made);
        if (made && !stream->sink(stream->context, (struct str){piece, made}, err))
            return false;
    }
    if (status == Z_MEM_ERROR)
        alloc_fail();
    return (status == Z_STREAM_END && total == stream->member->size && crc == stream->member->crc) ||
           error_set(err, "its compressed data is damaged");
}

static bool stream_member(struct stream *stream, uint64_t limit, struct error *err)
{
    const struct zip_member *member = stream->member;
    z_stream inflater = {0};

    if (member->size > limit)
        return error_set(err, "has %" PRIu64 " bytes, and the limit is %" PRIu64, member->size, limit);
    if (!locate(stream->zip, member, &stream->unread.offset, err))
        return false;
    if (member->method == ZIP_STORED)
        return stream_stored(stream, err);
    if (member->method != ZIP_DEFLATED)
        return error_set(err, "is compressed by method %u, and only deflate is supported", member->method);
    if (inflateInit2(&inflater, -MAX_WBITS) != Z_OK)
        alloc_fail();
    bool ok = inflate_all(stream, &inflater, err);
    inflateEnd(&inflater);
    return ok;
}

bool zip_stream(const struct zip *zip, const struct zip_member *member, uint64_t limit, zip_sink *sink, void *context,
                struct error *err)
{
    struct stream stream = {zip, member, {.size = member->packed_size}, sink, context};

    return stream_member(&stream, limit, err) || error_prefix(err, "%.*s", STR_ARG(member->name));
}

static bool append_piece(void *content, struct str piece, struct error *err)
{
    (void)err;
    buffer_add(content, piece);
    return true;
}

bool zip_read(const struct zip *zip, const struct zip_member *member, uint64_t limit, struct buffer *content,
              struct error *err)
{
    content->len = 0;
    return zip_stream(zip, member, limit, append_piece, content, err);
}
