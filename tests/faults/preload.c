/* Makes one allocation or one file operation of a runner fail. tests/e2e/test_faults.py preloads it.
 *
 * The test and the runners share the file $DRIFT_FAULT_PLAN, which counts down to the call that fails.
 */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum family { ALLOCATION, FILE_OPERATION };

static struct plan {
    int64_t family;
    _Atomic int64_t calls_left;
} * plan;

__attribute__((constructor)) static void map_plan(int argc, char **argv)
{
    const char *path = getenv("DRIFT_FAULT_PLAN");
    int fd = path && argc > 1 && strcmp(argv[1], "--runner") == 0 ? open(path, O_RDWR | O_CLOEXEC) : -1;

    if (fd < 0)
        return;
    void *mapping = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    plan = mapping == MAP_FAILED ? NULL : mapping;
}

static bool fails(enum family family)
{
    if (!plan || plan->family != family || plan->calls_left-- != 0)
        return false;
    errno = family == ALLOCATION ? ENOMEM : EIO;
    return true;
}

/* The socket to the daemon is left alone. */
static bool fails_on(int fd)
{
    struct stat status;

    return plan && fstat(fd, &status) == 0 && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) &&
           fails(FILE_OPERATION);
}

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */
#define WRAP(type, name, parameters, arguments, failing, failure) \
    type name parameters \
    { \
        static __typeof__(name) *real; \
        if (!real) \
            real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name); \
        return (failing) ? (failure) : real arguments; \
    }

WRAP(void *, malloc, (size_t size), (size), fails(ALLOCATION), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), fails(ALLOCATION), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), fails(ALLOCATION), NULL)
WRAP(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size), fails(ALLOCATION), NULL)
WRAP(int, posix_memalign, (void **to, size_t alignment, size_t size), (to, alignment, size), fails(ALLOCATION), ENOMEM)

WRAP(ssize_t, read, (int fd, void *data, size_t size), (fd, data, size), fails_on(fd), -1)
WRAP(ssize_t, pread, (int fd, void *data, size_t size, off_t at), (fd, data, size, at), fails_on(fd), -1)
WRAP(ssize_t, pread64, (int fd, void *data, size_t size, off64_t at), (fd, data, size, at), fails_on(fd), -1)
WRAP(ssize_t, write, (int fd, const void *data, size_t size), (fd, data, size), fails_on(fd), -1)
WRAP(ssize_t, pwrite, (int fd, const void *data, size_t size, off_t at), (fd, data, size, at), fails_on(fd), -1)
WRAP(ssize_t, pwrite64, (int fd, const void *data, size_t size, off64_t at), (fd, data, size, at), fails_on(fd), -1)
WRAP(ssize_t, pwritev, (int fd, const struct iovec *parts, int count, off_t at), (fd, parts, count, at), fails_on(fd),
     -1)
WRAP(int, fsync, (int fd), (fd), fails_on(fd), -1)
WRAP(int, fdatasync, (int fd), (fd), fails_on(fd), -1)
WRAP(int, ftruncate, (int fd, off_t size), (fd, size), fails_on(fd), -1)
WRAP(int, mkdir, (const char *path, mode_t mode), (path, mode), fails(FILE_OPERATION), -1)
WRAP(int, rename, (const char *from, const char *to), (from, to), fails(FILE_OPERATION), -1)
WRAP(int, renameat2, (int from_fd, const char *from, int to_fd, const char *to, unsigned flags),
     (from_fd, from, to_fd, to, flags), fails(FILE_OPERATION), -1)
/* NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */
