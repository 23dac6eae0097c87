#include "base/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/file.h"
#include "base/writeback.h"

/* While files are being named, this lists them as "<inode> <size> <path>\0", so that a publication
 * that is cut short can be undone. Removing it is what makes the publication final. */
#define MANIFEST_NAME "publishing"

enum {
    MANIFEST_SIZE_MAX = 1 << 30,
    NAME_ATTEMPTS_MAX = 1 << 20,
    UNSYNCED_MAX = 16,
    COPY_SIZE = 1 << 20,
};

struct staged_file {
    struct staging *staging;
    char *temporary, *prefix, *suffix, *published;
    enum stamp stamp;
    int fd;
    bool finished, replaces;
    uint64_t written;
    int sync_failure; /* An errno value, or 0. Set by whichever thread syncs it. */
    struct stat status;
};

struct staging {
    char *output, *folder;
    mode_t mode;
    struct timespec time;
    pthread_mutex_t lock; /* Guards `files` and `unsynced` until publication. */
    VECTOR(struct staged_file *) files;
    /* The last files to be finished. The disk works on them while their threads go on. */
    struct unsynced {
        struct staged_file *file; /* NULL in a free place. */
        int fd;
    } unsynced[UNSYNCED_MAX];
    size_t next_unsynced, output_count;
    bool is_held;
};

static mode_t folder_mode(mode_t file_mode)
{
    return file_mode | (file_mode & 0444) >> 2;
}

static char *hidden_folder(const char *output, const char *tag)
{
    return xasprintf("%s/.drift-%s", output, tag);
}

/* Only a file with the recorded inode and size is ours: another job may have won the name. */
static void undo_publication(const char *folder)
{
    char *path = xasprintf("%s/" MANIFEST_NAME, folder);
    struct buffer manifest = {0};
    struct error ignored;

    if (file_read(path, MANIFEST_SIZE_MAX, &manifest, &ignored)) {
        const char *entry = buffer_cstr(&manifest), *end = entry + manifest.len;
        for (; entry < end; entry += strlen(entry) + 1) {
            char *rest;
            uintmax_t inode = strtoumax(entry, &rest, 10), size = strtoumax(rest, &rest, 10);
            struct stat status;

            if (*rest == ' ' && lstat(rest + 1, &status) == 0 && status.st_ino == inode &&
                (uintmax_t)status.st_size == size)
                unlink(rest + 1);
        }
    }
    buffer_free(&manifest);
    free(path);
}

static bool remove_hidden_folder(const char *folder, struct error *err)
{
    struct stat status;

    if (lstat(folder, &status) != 0)
        return errno == ENOENT || errno == ENOTDIR || error_errno(err, "cannot remove %s", folder);
    /* In a shared output folder, someone else could plant a manifest. */
    if (!S_ISDIR(status.st_mode) || (status.st_uid != geteuid() && access(folder, W_OK) != 0))
        return error_set(err, "cannot remove %s: it is not a folder of this job", folder);
    if (status.st_uid == geteuid())
        undo_publication(folder);

    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (listing) {
        for (const struct dirent *entry; (entry = readdir(listing));)
            unlinkat(fd, entry->d_name, 0);
        closedir(listing);
    } else if (fd >= 0) {
        close(fd);
    }
    return rmdir(folder) == 0 || errno == ENOENT || error_errno(err, "cannot remove %s", folder);
}

bool staging_clean(const char *output, const char *tag, struct error *err)
{
    char *folder = hidden_folder(output, tag);
    bool ok = remove_hidden_folder(folder, err);

    free(folder);
    return ok;
}

/* Takes over both paths. */
static struct staging *new_staging(char *output, char *folder, mode_t mode)
{
    struct staging *staging = xcalloc(1, sizeof *staging);

    staging->output = output;
    staging->folder = folder;
    staging->mode = mode;
    clock_gettime(CLOCK_REALTIME, &staging->time);
    pthread_mutex_init(&staging->lock, NULL);
    return staging;
}

struct staging *staging_create(const char *output, const char *tag, mode_t mode, struct error *err)
{
    if (!folder_create(output, folder_mode(mode), err))
        return NULL;
    char *absolute = realpath(output, NULL);
    char *folder = absolute ? hidden_folder(absolute, tag) : NULL;
    struct error ignored; /* If an earlier attempt's folder stays, mkdir says so. */

    if (folder)
        remove_hidden_folder(folder, &ignored);
    if (!folder || mkdir(folder, 0700) != 0) {
        error_errno(err, "cannot write to the output folder %s", output);
        free(folder);
        free(absolute);
        return NULL;
    }
    return new_staging(absolute, folder, mode);
}

struct staging *staging_create_held(const char *output, const char *folder, mode_t mode, struct error *err)
{
    if (mkdir(folder, 0700) != 0) {
        error_errno(err, "cannot write to %s", folder);
        return NULL;
    }
    struct staging *staging = new_staging(xstrdup(output), xstrdup(folder), mode);
    staging->is_held = true;
    return staging;
}

void staging_destroy(struct staging *staging)
{
    struct error ignored;

    if (!staging)
        return;
    for (size_t i = 0; i < UNSYNCED_MAX; i++)
        if (staging->unsynced[i].file)
            close(staging->unsynced[i].fd);
    for (size_t i = 0; i < staging->files.count; i++) {
        struct staged_file *file = staging->files.items[i];
        if (file->fd >= 0)
            close(file->fd);
        free(file->temporary);
        free(file->prefix);
        free(file->suffix);
        free(file->published);
        free(file);
    }
    if (!staging->is_held)
        remove_hidden_folder(staging->folder, &ignored);
    pthread_mutex_destroy(&staging->lock);
    free(staging->files.items);
    free(staging->folder);
    free(staging->output);
    free(staging);
}

const char *staging_folder(const struct staging *staging)
{
    return staging->folder;
}

bool staging_is_held(const struct staging *staging)
{
    return staging->is_held;
}

bool staged_file_fail(const struct staged_file *file, const char *cause, struct error *err)
{
    const char *output = file->staging->output;

    return cause ? error_set(err, "writing %s/%s*%s: %s", output, file->prefix, file->suffix, cause)
                 : error_errno(err, "writing %s/%s*%s", output, file->prefix, file->suffix);
}

static struct staged_file *enrol_file(struct staging *staging, const char *prefix, enum stamp stamp, const char *suffix)
{
    struct staged_file *file = xcalloc(1, sizeof *file);

    file->staging = staging;
    file->prefix = xstrdup(prefix);
    file->suffix = xstrdup(suffix);
    file->stamp = stamp;
    pthread_mutex_lock(&staging->lock);
    file->temporary = xasprintf("%s/%zu.tmp", staging->folder, staging->files.count);
    VECTOR_PUSH(staging->files, file);
    pthread_mutex_unlock(&staging->lock);
    file->fd = -1;
    return file;
}

static bool open_file(struct staged_file *file, struct error *err)
{
    file->fd = open(file->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, file->staging->mode);
    return file->fd >= 0 || staged_file_fail(file, NULL, err);
}

struct staged_file *staged_file_create(struct staging *staging, const char *prefix, enum stamp stamp,
                                       const char *suffix, struct error *err)
{
    struct staged_file *file = enrol_file(staging, prefix, stamp, suffix);

    return open_file(file, err) ? file : NULL;
}

const char *staged_file_path(const struct staged_file *file)
{
    return file->temporary;
}

int staged_file_fd(const struct staged_file *file)
{
    return file->fd;
}

bool staged_file_write(struct staged_file *file, struct str data, struct error *err)
{
    if (!file_write_all(file->fd, data.data, data.len))
        return staged_file_fail(file, NULL, err);
    writeback_advance(file->fd, file->written, file->written + data.len, file->staging->is_held);
    file->written += data.len;
    return true;
}

static void sync_and_close(struct unsynced *unsynced)
{
    if (!unsynced->file)
        return;
    int failure = fsync(unsynced->fd) == 0 || errno == EINVAL ? 0 : errno;
    if (close(unsynced->fd) != 0 && !failure)
        failure = errno;
    unsynced->file->sync_failure = failure;
    unsynced->file = NULL;
}

static bool check_synced(const struct staged_file *file, struct error *err)
{
    errno = file->sync_failure;
    return !errno || staged_file_fail(file, NULL, err);
}

bool staged_file_finish(struct staged_file *file, struct error *err)
{
    struct staging *staging = file->staging;
    struct unsynced own = {file, file->fd};

    if (fstat(file->fd, &file->status) != 0)
        return staged_file_fail(file, NULL, err);
    file->fd = -1;
    /* Another process may take a held file at once. */
    if (staging->is_held) {
        sync_and_close(&own);
        file->finished = check_synced(file, err);
        return file->finished;
    }
    writeback_flush(own.fd);
    file->finished = true;
    pthread_mutex_lock(&staging->lock);
    struct unsynced *place = &staging->unsynced[staging->next_unsynced++ % UNSYNCED_MAX], oldest = *place;
    *place = own;
    pthread_mutex_unlock(&staging->lock);
    sync_and_close(&oldest);
    return true;
}

void staged_file_discard(struct staged_file *file)
{
    if (!file)
        return;
    struct staging *staging = file->staging;
    pthread_mutex_lock(&staging->lock);
    for (struct unsynced *place = staging->unsynced; place < staging->unsynced + UNSYNCED_MAX; place++) {
        if (place->file == file) {
            file->fd = place->fd;
            place->file = NULL;
        }
    }
    pthread_mutex_unlock(&staging->lock);
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
    file->finished = false;
    unlink(file->temporary);
}

bool staging_next_held(const struct staging *staging, size_t *cursor, struct held_file *held)
{
    while (*cursor < staging->files.count) {
        const struct staged_file *file = staging->files.items[(*cursor)++];

        *held = (struct held_file){file->temporary, file->prefix, file->suffix, file->stamp,
                                   (uint64_t)file->status.st_size};
        if (file->finished)
            return true;
    }
    return false;
}

static bool copy_into(struct staged_file *file, const char *path, struct error *err)
{
    uint64_t size;
    int source = file_open(path, &size, err);
    struct buffer room = {0};
    bool ok = source >= 0 && open_file(file, err);

    for (uint64_t at = 0; ok && at < size; at += room.len) {
        size_t piece = MIN(size - at, COPY_SIZE);

        room.len = 0;
        errno = EIO; /* If it has shrunk. */
        ok = file_read_at(source, buffer_reserve(&room, piece), piece, at) == (ssize_t)piece ||
             error_errno(err, "reading %s", path);
        room.len = piece;
        ok = ok && staged_file_write(file, buffer_str(&room), err);
    }
    if (source >= 0)
        close(source);
    buffer_free(&room);
    return ok && staged_file_finish(file, err);
}

static bool take_in(struct staged_file *file, const char *path, struct error *err)
{
    if (link(path, file->temporary) != 0 && rename(path, file->temporary) != 0)
        return errno == EXDEV ? copy_into(file, path, err) : error_errno(err, "taking over %s", path);
    return stat(file->temporary, &file->status) == 0 || staged_file_fail(file, NULL, err);
}

bool staging_adopt(struct staging *staging, const struct held_file *held, struct error *err)
{
    struct staged_file *file = enrol_file(staging, held->prefix, held->stamp, held->suffix);

    if (staging->is_held) {
        free(file->temporary);
        file->temporary = xstrdup(held->path);
        file->status.st_size = (off_t)held->size;
    } else if (!take_in(file, held->path, err)) {
        return false;
    }
    file->finished = (uint64_t)file->status.st_size == held->size;
    return file->finished || error_set(err, "%s is damaged: it has %jd bytes, and was written with %" PRIu64,
                                       held->path, (intmax_t)file->status.st_size, held->size);
}

/* Finished files first, in natural order. */
static int order_files(const void *first, const void *second)
{
    const struct staged_file *a = *(struct staged_file *const *)first, *b = *(struct staged_file *const *)second;
    int order = a->finished != b->finished ? b->finished - a->finished : strverscmp(a->prefix, b->prefix);

    return order ? order : strverscmp(a->suffix, b->suffix);
}

/* Returns false if a name is taken. */
static bool choose_names(struct staging *staging, size_t count)
{
    char seconds[32], nanoseconds[48];
    const char *const stamps[] = {
        [STAMP_SECONDS] = seconds, [STAMP_NANOSECONDS] = nanoseconds, [STAMP_NONE] = "", [STAMP_REPLACING] = ""};
    struct tm local;
    struct stat status;

    strftime(seconds, sizeof seconds, "%Y%m%d%H%M%S", localtime_r(&staging->time.tv_sec, &local));
    snprintf(nanoseconds, sizeof nanoseconds, "%jd%09ld", (intmax_t)staging->time.tv_sec, staging->time.tv_nsec);
    for (size_t i = 0; i < count; i++) {
        struct staged_file *file = staging->files.items[i];
        free(file->published);
        file->published = xasprintf("%s/%s%s%s", staging->output, file->prefix, stamps[file->stamp], file->suffix);
        bool is_taken = lstat(file->published, &status) == 0;
        file->replaces = is_taken && file->stamp == STAMP_REPLACING;
        if (is_taken && file->stamp < STAMP_NONE)
            return false;
    }
    return true;
}

static bool write_manifest(const struct staging *staging, size_t count, const char *path, struct error *err)
{
    struct buffer manifest = {0};

    for (size_t i = 0; i < count; i++) {
        const struct staged_file *file = staging->files.items[i];
        if (file->replaces) /* To take it back would leave neither the old file nor the new. */
            continue;
        buffer_printf(&manifest, "%ju %jd %s", (uintmax_t)file->status.st_ino, (intmax_t)file->status.st_size,
                      file->published);
        buffer_add_char(&manifest, '\0');
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool ok = (fd >= 0 && file_write_all(fd, manifest.data, manifest.len)) ||
              error_errno(err, "writing to %s", staging->output);
    if (fd >= 0)
        close(fd);
    buffer_free(&manifest);
    return ok;
}

static char *folder_of(const struct staged_file *file)
{
    return xasprintf("%.*s", (int)(strrchr(file->published, '/') - file->published), file->published);
}

/* Moves all files into place, or none. */
static bool move_files(const struct staging *staging, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        const struct staged_file *file = staging->files.items[i];
        char *folder = folder_of(file);
        bool ok = folder_create(folder, folder_mode(staging->mode), err) &&
                  ((file->replaces ? rename(file->temporary, file->published) == 0
                                   : file_move_without_replacing(file->temporary, file->published)) ||
                   error_errno(err, "writing %s", file->published));

        free(folder);
        if (ok)
            continue;
        while (i-- > 0)
            rename(staging->files.items[i]->published, staging->files.items[i]->temporary);
        return false;
    }
    return true;
}

static bool sync_folder(const char *folder, struct error *err)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0) /* A drop box can be written but not opened. */
        return true;
    bool ok = fsync(fd) == 0 || errno == EINVAL || error_errno(err, "writing to %s", folder);
    close(fd);
    return ok;
}

static bool sync_folders(const struct staging *staging, size_t count, struct error *err)
{
    char *previous = xstrdup(staging->output);
    bool ok = sync_folder(previous, err);

    for (size_t i = 0; ok && i < count; i++) {
        char *folder = folder_of(staging->files.items[i]);
        ok = strcmp(folder, previous) == 0 || sync_folder(folder, err);
        free(previous);
        previous = folder;
    }
    free(previous);
    return ok;
}

static bool name_files(struct staging *staging, size_t count, const char *manifest, struct error *err)
{
    tzset();
    for (int attempt = 0; attempt < NAME_ATTEMPTS_MAX; attempt++, staging->time.tv_sec++) {
        if (!choose_names(staging, count))
            continue;
        if (!write_manifest(staging, count, manifest, err))
            return false;
        if (move_files(staging, count, err))
            return true;
        if (err->errno_value != EEXIST || staging->files.items[0]->stamp == STAMP_NONE)
            return false;
    }
    return error_set(err, "%s has no free name for the result", staging->output);
}

bool staging_publish(struct staging *staging, struct error *err)
{
    size_t count = 0;

    for (size_t i = 0; i < UNSYNCED_MAX; i++)
        sync_and_close(&staging->unsynced[i]);
    for (size_t i = 0; i < staging->files.count; i++) {
        const struct staged_file *file = staging->files.items[i];

        if (file->finished && !check_synced(file, err))
            return false;
        count += file->finished;
    }
    if (count == 0)
        return true;
    qsort(staging->files.items, staging->files.count, sizeof(struct staged_file *), order_files);
    if (staging->is_held) {
        staging->output_count = count;
        return true;
    }

    char *manifest = xasprintf("%s/" MANIFEST_NAME, staging->folder);
    bool ok = name_files(staging, count, manifest, err) && sync_folders(staging, count, err) &&
              (unlink(manifest) == 0 || error_errno(err, "writing to %s", staging->output));
    free(manifest);
    staging->output_count = ok ? count : 0;
    return ok;
}

size_t staging_output_count(const struct staging *staging)
{
    return staging->output_count;
}

const char *staging_output(const struct staging *staging, size_t index)
{
    const struct staged_file *file = staging->files.items[index];

    return staging->is_held ? file->temporary : file->published;
}
