#include "client/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "proto/places.h"

static char *program_in(struct str folder)
{
    char *path = xasprintf("%.*s/driftd", STR_ARG(folder));
    char *real = access(path, X_OK) == 0 && !path_is_folder(path) ? realpath(path, NULL) : NULL;

    free(path);
    return real;
}

char *launch_own_folder(void)
{
    char self[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", self, sizeof self);
    const char *slash = length > 0 ? memrchr(self, '/', (size_t)length) : NULL;

    return slash ? xstrdup_str((struct str){self, (size_t)(slash - self)}) : NULL;
}

char *launch_find_program(struct error *err)
{
    char *own = launch_own_folder(), *found = own ? program_in(str_from(own)) : NULL;

    free(own);
    for (const char *entry = getenv("PATH"); !found && entry && *entry;) {
        size_t end = strcspn(entry, ":");

        found = end ? program_in((struct str){entry, end}) : NULL;
        entry += end + (entry[end] == ':');
    }
    if (!found)
        error_set(err, "cannot find driftd, either beside drift or on PATH");
    return found;
}

int64_t launch_built_ms(void)
{
    struct error ignored;
    char *program = launch_find_program(&ignored);
    struct stat status;
    int64_t built = program && stat(program, &status) == 0 ? timespec_ms(status.st_mtim) : 0;

    free(program);
    return built;
}

char *launch_find_socket(const char *state_dir)
{
    char *path = xasprintf("%s/" STATE_LOCK_NAME, state_dir), *socket = NULL;
    struct buffer content = {0};
    struct error ignored;

    if (file_read(path, PATH_MAX, &content, &ignored) && str_ends_with(buffer_str(&content), STR("\n")))
        socket = xasprintf("%.*s", (int)content.len - 1, content.data);
    buffer_free(&content);
    free(path);
    return socket;
}

/* A daemon that kept any of the caller's descriptors would make `ssh host drift ...` and CI steps hang. */
static bool keep_only_startup_pipe(int startup)
{
    dup2(startup, STARTUP_FD);
    fcntl(STARTUP_FD, F_SETFD, 0);
    int null = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    return file_close_from(STARTUP_FD + 1);
}

static _Noreturn void become_daemon(const char *program, const char *state_dir, int startup)
{
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < SIGSYS; number++)
        signal(number, SIG_DFL);
    /* The second fork leaves it nobody's child, and unable to gain a terminal. */
    pid_t daemon = !keep_only_startup_pipe(startup) || setsid() < 0 || chdir("/") != 0 ? -1 : fork();
    if (daemon == 0)
        execl(program, "driftd", "--on-demand", "--state-dir", state_dir, (char *)NULL);
    if (daemon <= 0)
        dprintf(STARTUP_FD, "%s: %s", program, strerror(errno));
    _exit(0);
}

static enum launch_result read_verdict(int startup, const char *state_dir, struct error *err)
{
    char text[ERROR_TEXT_MAX];
    ssize_t length;

    do /* It comes in one write, which a pipe does not split. */
        length = read(startup, text, sizeof text - 1);
    while (length < 0 && errno == EINTR);
    text[MAX(length, 0)] = '\0';
    if (strcmp(text, STARTUP_READY) == 0)
        return LAUNCH_READY;
    if (strcmp(text, STARTUP_LOCKED) == 0)
        return LAUNCH_LOCKED;
    if (text[0])
        error_set(err, "cannot start driftd: %s", text);
    else
        error_set(err, "driftd ended as it started: see %s/" STATE_LOG_NAME ", or run driftd by hand", state_dir);
    return LAUNCH_FAILED;
}

enum launch_result launch_daemon(const char *state_dir, struct error *err)
{
    enum launch_result result = LAUNCH_FAILED;
    char *program = launch_find_program(err);
    int startup[2];

    if (!program)
        return LAUNCH_FAILED;
    if (pipe2(startup, O_CLOEXEC) != 0) {
        error_errno(err, "cannot start driftd");
    } else {
        pid_t child = fork();

        if (child == 0)
            become_daemon(program, state_dir, startup[1]);
        if (child < 0)
            error_errno(err, "cannot start driftd");
        close(startup[1]);
        if (child > 0) {
            waitpid(child, NULL, 0);
            result = read_verdict(startup[0], state_dir, err);
        }
        close(startup[0]);
    }
    free(program);
    return result;
}

bool launch_is_locked(const char *state_dir)
{
    char *path = xasprintf("%s/" STATE_LOCK_NAME, state_dir);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool locked = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;

    if (fd >= 0)
        close(fd);
    free(path);
    return locked;
}
