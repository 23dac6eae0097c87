#include "base/arena.h"

#include <malloc.h>
#include <sanitizer/asan_interface.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/alloc.h"

enum { ALIGNMENT = 8, FIRST_CHUNK_SIZE = 16 << 10, HUGE_PAGE_SIZE = 2 << 20, HEAP_KEPT_FREE = 64 << 20 };

struct arena_chunk {
    struct arena_chunk *next;
    size_t size;
    char data[];
};

enum { USUAL_CHUNK_SIZE = HUGE_PAGE_SIZE - sizeof(struct arena_chunk) };

/* Once glibc has unmapped a block, it takes others of that size from its heap. Aligned chunks leave gaps there that
 * double a merge's memory. A fixed threshold stops that. The one for trimming then no longer adapts either. */
void arena_prepare_heap(void)
{
    mallopt(M_MMAP_THRESHOLD, HUGE_PAGE_SIZE);
    mallopt(M_TRIM_THRESHOLD, HEAP_KEPT_FREE);
}

/* Takes the smallest spare chunk that fits. A request that none fits frees the large spares, so that an arena which is
 * reused for ever larger inputs does not keep a chunk for each. A large request frees the small ones too, since its own
 * chunk can serve in their place from then on. */
static struct arena_chunk *take_spare(struct arena *arena, size_t size)
{
    struct arena_chunk **best = NULL;

    for (struct arena_chunk **link = &arena->spare; *link; link = &(*link)->next) {
        if ((*link)->size >= size && (!best || (*link)->size < (*best)->size))
            best = link;
        if (best && (*best)->size <= USUAL_CHUNK_SIZE)
            break;
    }
    if (best) {
        struct arena_chunk *chunk = *best;
        *best = chunk->next;
        return chunk;
    }
    for (struct arena_chunk **link = &arena->spare; *link;) {
        struct arena_chunk *chunk = *link;
        if (MAX(chunk->size, size) > USUAL_CHUNK_SIZE) {
            *link = chunk->next;
            free(chunk);
        } else {
            link = &chunk->next;
        }
    }
    return NULL;
}

/* A large arena asks for huge pages, which spare it a fault for every 4 KiB and most TLB misses. */
static struct arena_chunk *create_chunk(size_t size)
{
    size_t total = sizeof(struct arena_chunk) + size;
    void *memory = NULL;

    if (total < HUGE_PAGE_SIZE)
        return xmalloc(total);
    if (posix_memalign(&memory, HUGE_PAGE_SIZE, total) != 0)
        alloc_fail();
    madvise(memory, total - total % HUGE_PAGE_SIZE, MADV_HUGEPAGE);
    return memory;
}

static void grow(struct arena *arena, size_t size)
{
    struct arena_chunk *chunk = take_spare(arena, size);

    if (!chunk) {
        size_t usual = arena->used ? MIN(arena->used->size * 2, USUAL_CHUNK_SIZE) : FIRST_CHUNK_SIZE;
        size = MAX(size, usual);
        chunk = create_chunk(size);
        chunk->size = size;
        ASAN_POISON_MEMORY_REGION(chunk->data, size);
    }
    chunk->next = arena->used;
    arena->used = chunk;
    arena->next = chunk->data;
    arena->end = chunk->data + chunk->size;
}

void *arena_alloc(struct arena *arena, size_t size)
{
    if (UNLIKELY(size > SIZE_MAX / 4))
        alloc_fail();
    size_t padded = (size + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    if (UNLIKELY(!arena->next || padded > (size_t)(arena->end - arena->next)))
        grow(arena, padded);
    char *memory = arena->next;
    arena->next += padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
    return memory;
}

void *arena_array(struct arena *arena, size_t count, size_t size)
{
    size_t total;

    if (__builtin_mul_overflow(count, size, &total))
        alloc_fail();
    return memset(arena_alloc(arena, total), 0, total);
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
    void *copy = arena_alloc(arena, size);

    return size ? memcpy(copy, data, size) : copy;
}

void *arena_make_room(struct arena *arena, void *items, size_t count, size_t *capacity, size_t size)
{
    if (count < *capacity)
        return items;
    *capacity = *capacity * 2 + 2;

    void *larger = arena_array(arena, *capacity, size);

    return count ? memcpy(larger, items, count * size) : larger;
}

struct str arena_str(struct arena *arena, struct str text)
{
    return arena_concat(arena, text, STR(""));
}

struct str arena_concat(struct arena *arena, struct str first, struct str second)
{
    size_t len = first.len + second.len;
    char *text = arena_alloc(arena, len + 1);

    if (first.len)
        memcpy(text, first.data, first.len);
    if (second.len)
        memcpy(text + first.len, second.data, second.len);
    text[len] = '\0';
    return (struct str){text, len};
}

struct str arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int needed = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (needed < 0)
        alloc_fail();
    char *text = arena_alloc(arena, (size_t)needed + 1);
    va_start(args, format);
    vsnprintf(text, (size_t)needed + 1, format, args);
    va_end(args);
    return (struct str){text, (size_t)needed};
}

void arena_reset(struct arena *arena)
{
    while (arena->used) {
        struct arena_chunk *chunk = arena->used;
        arena->used = chunk->next;
        ASAN_POISON_MEMORY_REGION(chunk->data, chunk->size);
        chunk->next = arena->spare;
        arena->spare = chunk;
    }
    arena->next = arena->end = NULL;
}

void arena_free(struct arena *arena)
{
    arena_reset(arena);
    while (arena->spare) {
        struct arena_chunk *chunk = arena->spare;
        arena->spare = chunk->next;
        free(chunk);
    }
}
