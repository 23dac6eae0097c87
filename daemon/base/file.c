#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

static const char *kind_of_file(mode_t mode)
{
    return S_ISDIR(mode) ? "a folder" : S_ISFIFO(mode) ? "a FIFO" : "a device";
}

int file_open(const char *path, uint64_t *size, struct error *err)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);

    if (fd < 0 || fstat(fd, &status) != 0) {
        error_errno(err, "%s", path);
    } else if (!S_ISREG(status.st_mode)) {
        error_set(err, "%s: is %s, not a regular file", path, kind_of_file(status.st_mode));
    } else {
        *size = (uint64_t)status.st_size;
        return fd;
    }
    if (fd >= 0)
        close(fd);
    return -1;
}

ssize_t file_read_at(int fd, void *data, size_t size, uint64_t offset)
{
    size_t done = 0;

    while (done < size) {
        ssize_t count = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));
        if (count == 0)
            break;
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return -1;
    }
    return (ssize_t)done;
}

bool file_read(const char *path, uint64_t limit, struct buffer *content, struct error *err)
{
    uint64_t size;
    bool ok = false;
    int fd = file_open(path, &size, err);

    content->len = 0;
    if (fd < 0)
        return false;
    if (size > limit) {
        error_set(err, "%s: has %" PRIu64 " bytes, and the limit for such a file is %" PRIu64, path, size, limit);
    } else {
        ssize_t count = file_read_at(fd, buffer_reserve(content, size), size, 0);
        ok = count >= 0 || error_errno(err, "%s", path);
        content->len = ok ? (size_t)count : 0;
    }
    close(fd);
    return ok;
}

bool file_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)data + done, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

static bool create_one_folder(const char *path, mode_t mode, struct error *err)
{
    if (mkdir(path, mode) == 0)
        return true;
    int reason = errno;
    errno = 0;
    if (path_is_folder(path))
        return true;
    /* What is there may be a link that the user is not allowed to follow. */
    errno = reason != EEXIST ? reason : errno == EACCES ? EACCES : ENOTDIR;
    return error_errno(err, "cannot create the folder %s", path);
}

bool file_close_from(int first)
{
    DIR *listing = opendir("/proc/self/fd");

    if (!listing)
        return false;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        uint64_t fd;

        if (str_to_u64(str_from(entry->d_name), &fd) && (int)fd >= first && (int)fd != dirfd(listing))
            close((int)fd);
    }
    return closedir(listing) == 0;
}

bool folder_create(const char *path, mode_t mode, struct error *err)
{
    if (path_is_folder(path))
        return true;
    char *partial = xstrdup(path);
    bool ok = true;
    for (char *slash = partial; ok && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        ok = create_one_folder(partial, mode, err);
        *slash = '/';
    }
    free(partial);
    return ok && create_one_folder(path, mode, err);
}

bool path_is_folder(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_exists(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0;
}

bool path_is_same(const char *first, const char *second)
{
    struct stat a, b;

    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* NFS lacks RENAME_NOREPLACE, and some FUSE file systems lack links too. */
bool file_move_without_replacing(const char *from, const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
        return true;
    if (errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP)
        return false;
    if (link(from, to) == 0)
        return unlink(from) == 0;
    if (errno != EPERM && errno != ENOSYS && errno != EOPNOTSUPP)
        return false;
    errno = EEXIST;
    return !path_exists(to) && rename(from, to) == 0;
}
