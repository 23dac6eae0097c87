#include "runner/slurm/checked_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"

struct section_header {
    uint64_t size, checksum;
};

/* With the size, so that a run of zeros, as a crash may leave, is no section. */
static uint64_t checksum_of(struct str section)
{
    return str_hash(section) ^ ~(uint64_t)section.len;
}

void checked_file_add(struct buffer *file, struct str section)
{
    const struct section_header header = {section.len, checksum_of(section)};

    buffer_add_bytes(file, &header, sizeof header);
    buffer_add(file, section);
}

bool checked_file_take(struct str *file, struct str *section)
{
    struct section_header header;

    if (file->len < sizeof header)
        return false;
    memcpy(&header, file->data, sizeof header);
    if (header.size > file->len - sizeof header)
        return false;
    *section = str_slice(*file, sizeof header, sizeof header + header.size);
    *file = str_skip(*file, sizeof header + header.size);
    return header.checksum == checksum_of(*section);
}

bool checked_file_write(const char *path, enum write_mode mode, const struct str *sections, size_t count,
                        struct error *err)
{
    char *temporary = xasprintf("%s.XXXXXX", path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    struct buffer file = {0};

    for (size_t i = 0; i < count; i++)
        checked_file_add(&file, sections[i]);
    bool ok = fd >= 0 && file_write_all(fd, file.data, file.len) &&
              (mode == WRITE_UNSYNCED || fsync(fd) == 0 || errno == EINVAL);
    ok = (fd < 0 || close(fd) == 0) && ok;
    ok = ok && (mode == WRITE_IF_FIRST ? file_move_without_replacing(temporary, path) : rename(temporary, path) == 0);
    if (!ok) {
        error_errno(err, "writing %s", path);
        if (fd >= 0)
            unlink(temporary);
    }
    buffer_free(&file);
    free(temporary);
    return ok;
}

/* How far the first sections reach, as far as the file has them. */
static uint64_t extent_of(int fd, uint64_t file_size, size_t count)
{
    struct section_header header;
    uint64_t end = 0;

    while (count-- && file_size - end >= sizeof header &&
           file_read_at(fd, &header, sizeof header, end) == sizeof header)
        end += sizeof header + MIN(header.size, file_size - end - sizeof header);
    return end;
}

bool checked_file_read(const char *path, struct buffer *room, struct str *sections, size_t count, struct error *err)
{
    uint64_t size;
    int fd = file_open(path, &size, err);

    if (fd < 0)
        return false;
    size = extent_of(fd, size, count);
    room->len = 0;
    ssize_t got = file_read_at(fd, buffer_reserve(room, size), size, 0);
    bool ok = got >= 0 || error_errno(err, "reading %s", path);
    struct str file = {room->data, ok ? (size_t)got : 0};

    close(fd);
    for (size_t i = 0; ok && i < count; i++)
        ok = checked_file_take(&file, &sections[i]) || error_set(err, "%s is damaged", path);
    return ok;
}
