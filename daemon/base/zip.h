/* zip.h - the members of a zip or zip64 archive, found through its central directory.
 *
 * Opening reads only the directory. The archive does not change afterwards, so any thread may read
 * members. Errors do not name the file: the caller adds that.
 */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

enum { ZIP_STORED = 0, ZIP_DEFLATED = 8 };

struct zip_member {
    struct str name;
    uint16_t method;
    bool encrypted;
    uint32_t crc;
    uint64_t size, packed_size, header_offset; /* As the directory claims them. */
};

struct zip {
    int fd;                    /* The caller's. */
    uint64_t start, file_size; /* Of the archive, which may be a part of a file. */
    struct zip_member *members;
    size_t count;
    struct buffer directory;
};

/* Call zip_close() whether or not it succeeds. That leaves the descriptor open. */
bool zip_open(struct zip *zip, int fd, uint64_t file_size, struct error *err);
bool zip_open_at(struct zip *zip, int fd, uint64_t start, uint64_t size, struct error *err);
void zip_close(struct zip *zip);

/* The first member of that name, or NULL. Linear in the number of members. */
const struct zip_member *zip_find(const struct zip *zip, struct str name);

/* Where the member's packed bytes start. Fails unless all of them lie inside the file. */
bool zip_locate(const struct zip *zip, const struct zip_member *member, uint64_t *offset, struct error *err);

/* Takes the next piece of a member's content; false stops the reading. */
typedef bool zip_sink(void *context, struct str piece, struct error *err);

/* Gives a stored or deflated member to `sink` in pieces, in constant memory. Fails if it has more than
 * `limit` bytes, or other than the directory claims. A deflated member's CRC is checked at its end. A
 * stored one's is not, because torch.save may leave it out. */
bool zip_stream(const struct zip *zip, const struct zip_member *member, uint64_t limit, zip_sink *sink, void *context,
                struct error *err);
/* The same, replacing `content` with the whole member. */
bool zip_read(const struct zip *zip, const struct zip_member *member, uint64_t limit, struct buffer *content,
              struct error *err);
