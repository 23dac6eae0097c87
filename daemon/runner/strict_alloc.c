#include "runner/strict_alloc.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/alloc.h"

static bool strict;

void strict_alloc_enable(void)
{
    strict = true;
}

#ifndef DRIFT_SANITIZED

/* The allocator behind this one, which is not libc's if the user preloads another. The first
 * allocation comes before any thread. */
static struct {
    __typeof__(malloc) *malloc;
    __typeof__(calloc) *calloc;
    __typeof__(realloc) *realloc;
    bool looked_up;
} next;

/* An older dlsym() calls calloc(), and copes when that gives NULL. */
static void look_up(void)
{
    if (next.looked_up)
        return;
    next.looked_up = true;
    next.malloc = (__typeof__(malloc) *)dlsym(RTLD_NEXT, "malloc");
    next.calloc = (__typeof__(calloc) *)dlsym(RTLD_NEXT, "calloc");
    next.realloc = (__typeof__(realloc) *)dlsym(RTLD_NEXT, "realloc");
}

static void *checked(void *memory, bool wanted)
{
    if (UNLIKELY(!memory) && wanted && strict)
        alloc_fail();
    return memory;
}

void *malloc(size_t size)
{
    look_up();
    return next.malloc ? checked(next.malloc(size), size) : NULL;
}

void *calloc(size_t nmemb, size_t size)
{
    look_up();
    return next.calloc ? checked(next.calloc(nmemb, size), nmemb && size) : NULL;
}

void *realloc(void *ptr, size_t size)
{
    look_up();
    return next.realloc ? checked(next.realloc(ptr, size), size) : NULL;
}

#endif
