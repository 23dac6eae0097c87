#include "engine/report/visdb_file.h"

#include <errno.h>
#include <unistd.h>

#include "base/macros.h"

void shared_file_fail(struct shared_file *file, int errno_value)
{
    int none = 0;

    atomic_compare_exchange_strong(&file->failure, &none, errno_value);
}

uint64_t shared_file_reserve(struct shared_file *file, uint64_t size)
{
    return atomic_fetch_add(&file->reserved, size);
}

static bool read_or_write(struct shared_file *file, bool writes, uint64_t offset, char *data, size_t size)
{
    for (uint64_t at = offset, end = offset + size; at < end && !file->failure;) {
        size_t piece = (at < LOCK_OFFSET ? MIN(end, LOCK_OFFSET) : end) - at;
        off_t place = (off_t)shared_file_place(file, at);
        char *bytes = data + (at - offset);
        ssize_t count = writes ? pwrite(file->fd, bytes, piece, place) : pread(file->fd, bytes, piece, place);

        if (count > 0)
            at += (size_t)count;
        else if (count == 0)
            shared_file_fail(file, writes ? ENOSPC : EIO);
        else if (errno != EINTR)
            shared_file_fail(file, errno);
    }
    return !file->failure;
}

void shared_file_write(struct shared_file *file, uint64_t offset, const void *data, size_t size)
{
    read_or_write(file, true, offset, (char *)data, size);
}

struct extent shared_file_append(struct shared_file *file, struct str data)
{
    struct extent extent = {shared_file_reserve(file, data.len), data.len};

    shared_file_write(file, extent.offset, data.data, data.len);
    return extent;
}

bool shared_file_read(struct shared_file *file, uint64_t offset, void *data, size_t size)
{
    return read_or_write(file, false, offset, data, size);
}
