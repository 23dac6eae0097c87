/* gate.c - preloaded into tasks, so that a test can catch one at a chosen point.
 *
 * A task that opens a stack.json adds its pid to the file `reads` beside it, and waits while there is a file `hold`.
 * dump.json would not do, since every task glimpses the start of a few to plan the job.
 * The folder named by DRIFT_TEST_JOIN_GATE does the same for a task that begins to join.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void pass_gate(const char *folder, int length)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%.*s/reads", length, folder);
    int fd = openat(AT_FDCWD, path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd >= 0) {
        dprintf(fd, "%d\n", getpid());
        close(fd);
    }
    snprintf(path, sizeof path, "%.*s/hold", length, folder);
    while (access(path, F_OK) == 0)
        usleep(10000);
}

static bool is_joining(const char *folder, int length)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%.*s/joining", length, folder);
    return access(path, F_OK) == 0;
}

int open(const char *path, int flags, ...) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    const char *name = strrchr(path, '/'), *join_gate = getenv("DRIFT_TEST_JOIN_GATE");
    va_list args;

    va_start(args, flags);
    mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    if (name && strcmp(name, "/stack.json") == 0)
        pass_gate(path, (int)(name - path));
    if (name && join_gate && strcmp(name, "/0.0.round") == 0 && is_joining(path, (int)(name - path)))
        pass_gate(join_gate, (int)strlen(join_gate));
    return openat(AT_FDCWD, path, flags, mode);
}
