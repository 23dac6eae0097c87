#include "proto/places.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"

enum { SOCKET_PATH_MAX = sizeof((struct sockaddr_un){0}.sun_path) - 1, SOCKET_HOST_MAX = 16, CONNECT_TIMEOUT_S = 10 };

static const char *absolute_variable(const char *name)
{
    const char *value = getenv(name);

    return value && value[0] == '/' ? value : NULL;
}

char *place_in_home(const char *variable, const char *in_home)
{
    const char *base = absolute_variable(variable), *home = absolute_variable("HOME");

    if (base)
        return xasprintf("%s/drift", base);
    if (!home) {
        const struct passwd *user = getpwuid(geteuid());
        home = user && user->pw_dir[0] == '/' ? user->pw_dir : NULL;
    }
    return home ? xasprintf("%s/%s/drift", home, in_home) : NULL;
}

char *place_histories(void)
{
    return place_in_home("XDG_STATE_HOME", ".local/state");
}

/* Login nodes share a home, and so do containers, but each sees other files and needs its own daemon. */
static char *machine_name(int host_length)
{
    char host[HOST_NAME_MAX + 1] = "";
    struct stat mounts = {0};

    gethostname(host, sizeof host - 1);
    for (char *at = host; *at; at++) {
        if (!isalnum((unsigned char)*at) && *at != '.' && *at != '-')
            *at = '_';
    }
    stat("/proc/self/ns/mnt", &mounts);
    return xasprintf("%.*s-%ju", host_length, host, (uintmax_t)mounts.st_ino);
}

static bool is_mine(const char *folder, mode_t forbidden)
{
    struct stat status;

    return lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & forbidden);
}

/* Takes `folder`, and gives it back if it is or can be made private and leaves `room` in a socket's path. */
static char *claim(char *folder, size_t room)
{
    if (strlen(folder) + room <= SOCKET_PATH_MAX && (mkdir(folder, 0700) == 0 || errno == EEXIST) &&
        is_mine(folder, 0077))
        return folder;
    free(folder);
    return NULL;
}

static char *private_folder(bool use_runtime_dir, size_t room)
{
    const char *runtime = absolute_variable("XDG_RUNTIME_DIR"), *temporary = absolute_variable("TMPDIR");
    char *folder = NULL;

    /* After su or sudo, the variable still names the first user's folder. */
    if (use_runtime_dir && runtime && is_mine(runtime, 0))
        folder = claim(xasprintf("%s/drift", runtime), room);
    if (!folder && temporary)
        folder = claim(xasprintf("%s/drift-%u", temporary, geteuid()), room);
    return folder ? folder : claim(xasprintf("/tmp/drift-%u", geteuid()), room);
}

static bool may_hold_state(const char *folder)
{
    struct error ignored;

    return folder_create(folder, 0700, &ignored) && access(folder, W_OK | X_OK) == 0;
}

char *place_state_folder(bool *has_no_home, struct error *err)
{
    char *machine = machine_name(HOST_NAME_MAX), *base = place_histories();
    char *folder = base ? xasprintf("%s/%s", base, machine) : NULL;

    *has_no_home = !folder || !may_hold_state(folder);
    if (*has_no_home) {
        free(base);
        free(folder);
        base = private_folder(true, 0);
        folder = base ? xasprintf("%s/%s", base, machine) : NULL;
        if (!folder || !may_hold_state(folder)) {
            error_set(err, "there is no writable folder for the daemon's state: set XDG_STATE_HOME to one");
            free(folder);
            folder = NULL;
        }
    }
    free(base);
    free(machine);
    return folder;
}

char *place_socket(const char *state_folder, bool use_runtime_dir, struct error *err)
{
    char *machine = machine_name(SOCKET_HOST_MAX);
    char *name = xasprintf("/%s-%08x.sock", machine, (uint32_t)str_hash(str_from(state_folder)));
    char *folder = private_folder(use_runtime_dir, strlen(name)), *path = NULL;
    char unique[] = "/tmp/drift-XXXXXX"; /* For when someone else has taken the usual name. */

    if (folder || mkdtemp(unique))
        path = xasprintf("%s%s", folder ? folder : unique, name);
    else
        error_errno(err, "cannot create a folder for the socket in /tmp");
    free(folder);
    free(name);
    free(machine);
    return path;
}

bool socket_address(struct sockaddr_un *address, const char *path, struct error *err)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (!path[0] || strlen(path) > SOCKET_PATH_MAX)
        return error_set(err, "a socket's path must have 1 to %d bytes: '%s'", SOCKET_PATH_MAX, path);
    memcpy(address->sun_path, path, strlen(path) + 1);
    return true;
}

int socket_connect(const char *path, struct error *err)
{
    struct timeval timeout = {.tv_sec = CONNECT_TIMEOUT_S};
    struct sockaddr_un address;

    if (!socket_address(&address, path, err))
        return -1;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
        connect(fd, (const struct sockaddr *)&address, sizeof address) == 0)
        return fd;
    error_errno(err, "cannot connect to %s", path);
    if (fd >= 0)
        close(fd);
    return -1;
}

bool socket_peer(int fd, uid_t *uid)
{
    struct ucred peer;
    socklen_t size = sizeof peer;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return false;
    *uid = peer.uid;
    return true;
}

void descriptors_fill_standard(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
    }
}
