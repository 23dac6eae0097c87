/* arena.h - memory that is handed out piece by piece and released at once.
 *
 * All zeros is an empty arena. One thread uses it at a time. Allocation never fails (alloc.h).
 */
#pragma once

#include <stddef.h>

#include "base/macros.h"
#include "base/str.h"

struct arena {
    char *next, *end;
    struct arena_chunk *used, *spare;
};

/* Once, in a process that will fill and free large arenas, before it starts threads. */
void arena_prepare_heap(void);

/* Aligned to 8 bytes, and not cleared. */
void *arena_alloc(struct arena *arena, size_t size) __attribute__((returns_nonnull));
/* Cleared. */
void *arena_array(struct arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
#define ARENA_NEW(arena, type) ((type *)arena_array(arena, 1, sizeof(type)))
#define ARENA_ARRAY(arena, type, count) ((type *)arena_array(arena, count, sizeof(type)))

void *arena_copy(struct arena *arena, const void *data, size_t size) __attribute__((returns_nonnull));
/* For an array that grows in an arena: returns it, or if it is full a larger copy. */
void *arena_make_room(struct arena *arena, void *items, size_t count, size_t *capacity, size_t size)
    __attribute__((returns_nonnull));

/* These results are followed by a NUL, so their data is a C string too. */
struct str arena_str(struct arena *arena, struct str text);
struct str arena_concat(struct arena *arena, struct str first, struct str second);
struct str arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

/* Forgets every allocation but keeps the memory: fresh pages cost a fifth of a job's time. */
void arena_reset(struct arena *arena);
void arena_free(struct arena *arena);
