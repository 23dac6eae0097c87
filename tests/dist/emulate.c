/* Preloaded under qemu-user, it starts each program under $QEMU too, which otherwise needs the kernel's binfmt_misc. */
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORDS_MAX = 32 };

int execvp(const char *file, char *const argv[])
{
    char path[PATH_MAX], *qemu = getenv("QEMU"), *words[WORDS_MAX + 4] = {qemu, "-0", argv[0], path};

    for (int i = 1; i < WORDS_MAX && argv[i]; i++)
        words[i + 3] = argv[i];
    /* In the new process, /proc/self/exe would be qemu. */
    return qemu && realpath(file, path) ? execv(qemu, words) : -1;
}

int execl(const char *path, const char *arg, ...)
{
    char *words[WORDS_MAX + 1] = {(char *)arg};
    va_list rest;

    va_start(rest, arg);
    for (int i = 1; i < WORDS_MAX && words[i - 1]; i++)
        words[i] = va_arg(rest, char *);
    va_end(rest);
    return execvp(path, words);
}
