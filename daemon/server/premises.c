#include "server/premises.h"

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

bool premises_occupy(struct premises *premises, const char *state_dir, const char *socket, struct error *err)
{
    premises->state_dir = absolute_path(state_dir);
    premises->lock_path = xasprintf("%s/" STATE_LOCK_NAME, premises->state_dir);
    premises->socket_is_fixed = socket != NULL;
    premises->socket = socket ? absolute_path(socket) : NULL;
    if (!folder_create(premises->state_dir, 0700, err))
        return false;
    premises->lock_fd = open(premises->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (premises->lock_fd < 0 || fstat(premises->lock_fd, &premises->lock_status) != 0)
        return error_errno(err, "cannot open %s", premises->lock_path);
    if (take_lock(premises->lock_fd, premises->client_retries ? 0 : RELEASE_WAIT_MS))
        return true;
    if (errno != EWOULDBLOCK)
        return error_errno(err, "cannot lock %s (XDG_STATE_HOME or --state-dir can name a local disk)",
                           premises->lock_path);
    error_set(err, "another driftd is using %s", premises->state_dir);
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

bool premises_state_is_gone(const struct premises *premises)
{
    return is_gone(premises->lock_path, &premises->lock_status);
}

bool premises_socket_is_gone(const struct premises *premises)
{
    return is_gone(premises->socket, &premises->socket_status);
}

void premises_leave(struct premises *premises)
{
    if (premises->socket && !premises->socket_is_lent && !premises_socket_is_gone(premises))
        unlink(premises->socket);
    if (premises->lock_fd >= 0)
        close(premises->lock_fd);
    free(premises->socket);
    free(premises->lock_path);
    free(premises->state_dir);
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
static bool name_socket(const struct premises *premises, struct error *err)
{
    char *line = xasprintf("%s\n", premises->socket);
    bool ok = (lseek(premises->lock_fd, 0, SEEK_SET) == 0 && file_write_all(premises->lock_fd, line, strlen(line)) &&
               ftruncate(premises->lock_fd, (off_t)strlen(line)) == 0) ||
              error_errno(err, "cannot write %s", premises->lock_path);

    free(line);
    return ok;
}

static bool choose_socket(struct premises *premises, struct error *err)
{
    if (premises->socket_is_fixed)
        return true;
    char *path = place_socket(premises->state_dir, !premises->socket, err);

    if (!path)
        return false;
    free(premises->socket);
    premises->socket = path;
    return true;
}

int premises_listen(struct premises *premises, struct error *err)
{
    struct sockaddr_un address;

    if (!choose_socket(premises, err) || !socket_address(&address, premises->socket, err) ||
        !clear_path(premises->socket, err))
        return -1;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof address) != 0 || listen(fd, SOMAXCONN) != 0 ||
        lstat(premises->socket, &premises->socket_status) != 0)
        error_errno(err, "cannot listen on %s", premises->socket);
    else if (name_socket(premises, err))
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

bool premises_adopt(struct premises *premises, int listener, struct error *err)
{
    struct sockaddr_un address = {0};
    socklen_t size = sizeof address;

    if (getsockname(listener, (struct sockaddr *)&address, &size) != 0)
        return error_errno(err, "cannot tell where the inherited socket is");
    free(premises->socket);
    premises->socket = xasprintf("%.*s", (int)sizeof address.sun_path, address.sun_path);
    premises->socket_is_lent = true;
    return name_socket(premises, err);
}
