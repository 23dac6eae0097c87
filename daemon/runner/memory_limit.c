#include "runner/memory_limit.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "proto/runner_process.h"

enum { MEMORY_CHECK_US = 100 * 1000 };

static unsigned watched_limit_mb;

void memory_limit_check(unsigned limit_mb)
{
    char text[128] = "", *resident;
    int fd = limit_mb ? open("/proc/self/statm", O_RDONLY | O_CLOEXEC) : -1;

    if (fd < 0)
        return;
    if (read(fd, text, sizeof text - 1) > 0 && (resident = strchr(text, ' ')) &&
        strtoull(resident, NULL, 10) * (unsigned long long)getpagesize() >> 20 >= limit_mb)
        _exit(RUNNER_EXIT_MEMORY_LIMIT);
    close(fd);
}

static void check_memory(int signal_number)
{
    (void)signal_number;
    memory_limit_check(watched_limit_mb);
}

void memory_limit_watch(unsigned limit_mb)
{
    struct sigaction action = {.sa_handler = check_memory, .sa_flags = SA_RESTART};
    struct itimerval often = {{.tv_usec = MEMORY_CHECK_US}, {.tv_usec = MEMORY_CHECK_US}};

    watched_limit_mb = limit_mb;
    sigaction(SIGVTALRM, &action, NULL);
    setitimer(ITIMER_VIRTUAL, &often, NULL);
}
