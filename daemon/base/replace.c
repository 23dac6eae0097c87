#include "base/replace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"

static bool write_through(const char *path, struct str content, struct error *err)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    bool ok = (fd >= 0 && file_write_all(fd, content.data, content.len)) || error_errno(err, "cannot write %s", path);

    if (fd >= 0)
        close(fd);
    return ok;
}

bool folder_create_for(const char *path, struct error *err)
{
    char *folder = xstrdup_str(path_folder(str_from(path)));
    bool ok = !*folder || folder_create(folder, 0777, err);

    free(folder);
    return ok;
}

bool file_replace(const char *path, struct str content, struct error *err)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    uint64_t random;

    if (exists && !S_ISREG(status.st_mode))
        return write_through(path, content, err);
    if (!exists && !folder_create_for(path, err))
        return false;
    if ((exists && access(path, W_OK) != 0) || getentropy(&random, sizeof random) != 0)
        return error_errno(err, "cannot write %s", path);
    char *real = realpath(path, NULL);
    const char *target = real ? real : path;
    char *temporary = xasprintf("%.*s.drift-%016" PRIx64, STR_ARG(path_folder(str_from(target))), random);
    int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    bool ok = (fd >= 0 && (!exists || fchmod(fd, status.st_mode & 0777) == 0) &&
               file_write_all(fd, content.data, content.len) && fsync(fd) == 0 && rename(temporary, target) == 0) ||
              error_errno(err, "cannot write %s", path);

    if (fd >= 0) {
        close(fd);
        if (!ok)
            unlink(temporary);
    }
    free(temporary);
    free(real);
    return ok;
}
