#include "engine/report/visdb_file.h"

#include <errno.h>
#include <unistd.h>

#include "base/file.h"

void shared_file_fail(struct shared_file *file, int errno_value)
{
    int none = 0;

    atomic_compare_exchange_strong(&file->failure, &none, errno_value);
}

uint64_t shared_file_reserve(struct shared_file *file, uint64_t size)
{
    return atomic_fetch_add(&file->reserved, size);
}

void shared_file_write(struct shared_file *file, uint64_t offset, const void *data, size_t size)
{
    for (size_t done = 0; done < size && !file->failure;) {
        ssize_t count = pwrite(file->fd, (const char *)data + done, size - done, (off_t)(offset + done));

        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            shared_file_fail(file, count == 0 ? ENOSPC : errno);
    }
}

struct extent shared_file_append(struct shared_file *file, struct str data)
{
    struct extent extent = {shared_file_reserve(file, data.len), data.len};

    shared_file_write(file, extent.offset, data.data, data.len);
    return extent;
}

bool shared_file_read(struct shared_file *file, uint64_t offset, void *data, size_t size)
{
    if (file->failure)
        return false;
    ssize_t count = file_read_at(file->fd, data, size, offset);
    if (count != (ssize_t)size)
        shared_file_fail(file, count < 0 ? errno : EIO);
    return count == (ssize_t)size;
}
