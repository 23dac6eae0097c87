#include "server/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

enum { CPUS_MAX = 8192 };

/* The numbers that start the file. One that is missing, or "max", reads as 0. */
static void read_numbers(const char *folder, const char *name, long long *first, long long *second)
{
    char *path = xasprintf("%s/%s", folder, name), line[64] = "", *rest;
    FILE *file = fopen(path, "re");

    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    *first = strtoll(line, &rest, 10);
    if (second)
        *second = strtoll(rest, NULL, 10);
    free(path);
}

static unsigned quota_of_group(const char *folder)
{
    long long quota, period;

    read_numbers(folder, "cpu.max", &quota, &period);
    if (quota <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
        read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    }
    return quota > 0 && period > 0 ? (unsigned)MIN((quota - 1) / period + 1, CPUS_MAX) : UINT_MAX;
}

/* A line is "<number>:<controllers>:<group>", and version 2 names no controller. */
static unsigned quota_of_line(char *line, const char *root)
{
    unsigned cores = UINT_MAX;

    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    char *group = strsep(&line, "\n");
    if (!group || (controllers[0] && !strstr(controllers, "cpu")))
        return cores;
    for (char *cut = group + strlen(group); cut; cut = strrchr(group, '/')) {
        *cut = '\0';
        char *folder = xasprintf("%s/%s%s", root, controllers, group);
        unsigned quota = quota_of_group(folder);

        cores = MIN(cores, quota);
        free(folder);
    }
    return cores;
}

unsigned cores_in_quota(const char *membership, const char *root)
{
    FILE *file = fopen(membership, "re");
    unsigned cores = UINT_MAX;
    char line[PATH_MAX];

    if (!file)
        return cores;
    while (fgets(line, sizeof line, file)) {
        unsigned quota = quota_of_line(line, root);
        cores = MIN(cores, quota);
    }
    fclose(file);
    return cores;
}

unsigned cores_usable(void)
{
    cpu_set_t mask[CPUS_MAX / CPU_SETSIZE];
    unsigned allowed = sched_getaffinity(0, sizeof mask, mask) == 0 ? (unsigned)CPU_COUNT_S(sizeof mask, mask) : 1;
    unsigned quota = cores_in_quota("/proc/self/cgroup", "/sys/fs/cgroup");

    return MIN(allowed, quota);
}
