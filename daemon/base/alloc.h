/* alloc.h - heap allocation that never returns NULL.
 *
 * A job has a process to itself and its results are staged, so the sound answer to running out
 * of memory is to say so and exit. That spares every caller a failure path.
 */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#include "base/macros.h"
#include "base/str.h"

/* Replaces the default handler, which prints a line and exits 1. The handler may run on any
 * thread, must not allocate and must not return. */
void alloc_on_failure(void (*handler)(void));
_Noreturn void alloc_fail(void);

void *xmalloc(size_t size) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xreallocarray(void *items, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xstrdup_str(struct str text) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
char *xvasprintf(const char *format, va_list args) PRINTF_LIKE(1, 0) __attribute__((returns_nonnull));

/* A growable array on the heap. All zeros is an empty one; free(vector.items) releases it. */
#define VECTOR(type) \
    struct { \
        type *items; \
        size_t count, capacity; \
    }

#define VECTOR_MAKE_ROOM(vector) \
    (UNLIKELY((vector).count == (vector).capacity) \
         ? (void)((vector).capacity = (vector).capacity ? (vector).capacity * 2 : 16, \
                  (vector).items = xreallocarray((vector).items, (vector).capacity, sizeof *(vector).items)) \
         : (void)0)

/* The item is evaluated before the count grows, so it may hold its own index. */
#define VECTOR_PUSH(vector, ...) \
    do { \
        VECTOR_MAKE_ROOM(vector); \
        (vector).items[(vector).count] = (__VA_ARGS__); \
        (vector).count++; \
    } while (0)

/* Adds an item without a value, and gives its address. */
#define VECTOR_GROW(vector) (VECTOR_MAKE_ROOM(vector), &(vector).items[(vector).count++])

/* An empty vector has no array, and qsort takes no NULL. */
#define VECTOR_SORT(vector, compare) \
    ((vector).count ? qsort((vector).items, (vector).count, sizeof *(vector).items, compare) : (void)0)
