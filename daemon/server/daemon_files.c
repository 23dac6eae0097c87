#include "server/daemon_files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "proto/places.h"

/* A child that a killed daemon had just forked holds the lock and the socket until it execs. */
enum { RELEASE_WAIT_MS = 2000, LOCK_PAUSE_MS = 20 };

static char *absolute_path(const char *path)
{
    char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
    char *absolute = folder ? xasprintf("%s/%s", folder, path) : xstrdup(path);

    free(folder);
    return absolute;
}

static bool take_lock(int fd, int wait_ms)
{
    for (; flock(fd, LOCK_EX | LOCK_NB) != 0; wait_ms -= LOCK_PAUSE_MS) {
        if (errno != EWOULDBLOCK || wait_ms <= 0)
            return false;
        poll(NULL, 0, LOCK_PAUSE_MS);
    }
    return true;
}

bool daemon_files_lock(struct daemon_files *files, const char *state_dir, const char *socket, struct error *err)
{
    files->state_dir = absolute_path(state_dir);
    files->lock_path = xasprintf("%s/" STATE_LOCK_NAME, files->state_dir);
    files->socket_is_fixed = socket != NULL;
    files->socket = socket ? absolute_path(socket) : NULL;
    if (!folder_create(files->state_dir, 0700, err))
        return false;
    files->lock_fd = open(files->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (files->lock_fd < 0 || fstat(files->lock_fd, &files->lock_status) != 0)
        return error_errno(err, "cannot open %s", files->lock_path);
    if (take_lock(files->lock_fd, files->client_retries ? 0 : RELEASE_WAIT_MS))
        return true;
    if (errno != EWOULDBLOCK)
        return error_errno(err, "cannot lock %s (XDG_STATE_HOME or --state-dir can name a local disk)",
                           files->lock_path);
    error_set(err, "another driftd is using %s", files->state_dir);
    err->errno_value = EWOULDBLOCK;
    return false;
}

/* Only a definite answer counts: a network file system may fail for a moment. */
static bool is_gone(const char *path, const struct stat *ours)
{
    struct stat status;

    if (lstat(path, &status) != 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ESTALE;
    return status.st_ino != ours->st_ino || status.st_dev != ours->st_dev;
}

bool daemon_files_state_is_gone(const struct daemon_files *files)
{
    return is_gone(files->lock_path, &files->lock_status);
}

bool daemon_files_socket_is_gone(const struct daemon_files *files)
{
    return is_gone(files->socket, &files->socket_status);
}

void daemon_files_release(struct daemon_files *files)
{
    if (files->socket && !files->socket_is_lent && !daemon_files_socket_is_gone(files))
        unlink(files->socket);
    if (files->lock_fd >= 0)
        close(files->lock_fd);
    free(files->socket);
    free(files->lock_path);
    free(files->state_dir);
}

/* Removes the socket that a killed daemon left, and nothing else. */
static bool clear_path(const char *path, struct error *err)
{
    struct stat status;

    if (lstat(path, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return error_set(err, "cannot listen on %s: it exists and is not a socket", path);
    int fd = socket_connect(path, err);
    if (fd >= 0) {
        /* A listener that closes hangs up on those who wait in its queue. */
        poll(&(struct pollfd){.fd = fd}, 1, RELEASE_WAIT_MS);
        close(fd);
        fd = socket_connect(path, err);
    }
    if (fd >= 0) {
        close(fd);
        return error_set(err, "cannot listen on %s: another daemon does", path);
    }
    return err->errno_value == ENOENT ||
           (err->errno_value == ECONNREFUSED && (unlink(path) == 0 || error_errno(err, "cannot remove %s", path)));
}

/* Written over the old name, so that it needs no new space on a full disk. */
static bool name_socket(const struct daemon_files *files, struct error *err)
{
    char *line = xasprintf("%s\n", files->socket);
    bool ok = (lseek(files->lock_fd, 0, SEEK_SET) == 0 && file_write_all(files->lock_fd, line, strlen(line)) &&
               ftruncate(files->lock_fd, (off_t)strlen(line)) == 0) ||
              error_errno(err, "cannot write %s", files->lock_path);

    free(line);
    return ok;
}

static bool choose_socket(struct daemon_files *files, struct error *err)
{
    if (files->socket_is_fixed)
        return true;
    char *path = place_socket(files->state_dir, !files->socket, err);

    if (!path)
        return false;
    free(files->socket);
    files->socket = path;
    return true;
}

int daemon_files_listen(struct daemon_files *files, struct error *err)
{
    struct sockaddr_un address;

    if (!choose_socket(files, err) || !socket_address(&address, files->socket, err) || !clear_path(files->socket, err))
        return -1;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof address) != 0 || listen(fd, SOMAXCONN) != 0 ||
        lstat(files->socket, &files->socket_status) != 0)
        error_errno(err, "cannot listen on %s", files->socket);
    else if (name_socket(files, err))
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

bool daemon_files_adopt(struct daemon_files *files, int listener, struct error *err)
{
    struct sockaddr_un address = {0};
    socklen_t size = sizeof address;

    if (getsockname(listener, (struct sockaddr *)&address, &size) != 0)
        return error_errno(err, "cannot tell where the inherited socket is");
    free(files->socket);
    files->socket = xasprintf("%.*s", (int)sizeof address.sun_path, address.sun_path);
    files->socket_is_lent = true;
    return name_socket(files, err);
}
