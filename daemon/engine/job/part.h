/* part.h - what units leave in memory, as bytes that another process of the same version takes up.
 *
 * One function describes a record for both directions: each call below writes its argument to a part that is being
 * saved, and sets it from one that is being loaded. Loading never reads past the end and never allocates much more
 * than is left. It overwrites a pointer without reading or freeing it, so a struct may pass whole, followed by what
 * its pointers point to. Once `damaged` is set, everything loads as zeros, so a caller checks only at the end.
 */
#pragma once

#include "base/alloc.h"
#include "base/arena.h"
#include "base/buffer.h"

struct part {
    bool loading, damaged;
    struct buffer saved; /* When saving. The owner frees it. */
    struct str rest;     /* When loading. */
};

static inline struct part part_to_load(struct str bytes)
{
    return (struct part){.loading = true, .rest = bytes};
}

/* Marks a part that is being loaded as damaged unless the condition holds. Returns whether it is still sound. */
bool part_require(struct part *part, bool condition);

/* For numbers, and for structs and arrays without pointers. */
void part_bytes(struct part *part, void *data, size_t size);
#define PART_PLAIN(part, object) part_bytes(part, &(object), sizeof(object))

/* These return what was given when saving, and what was found when loading. */
uint64_t part_number(struct part *part, uint64_t number);
/* The length of a list whose items follow, and take at least one byte each. */
size_t part_count(struct part *part, size_t count);
/* A loaded view points into the part's bytes. */
struct str part_view(struct part *part, struct str text);

/* For a count that many units add to, and returns its new value: saving restarts it, and loading adds to it. */
uint64_t part_total(struct part *part, uint64_t total);

/* A C string on the heap, or NULL. */
void part_text(struct part *part, char **text);
/* A loaded one lives in the arena, and is followed by a NUL. */
void part_str(struct part *part, struct str *text, struct arena *arena);

/* An array on the heap, of items without pointers. Returns the array. */
void *part_array(struct part *part, void *items, size_t *count, size_t item_size);
#define PART_VECTOR(part, vector) \
    do { \
        (vector).items = part_array(part, (vector).items, &(vector).count, sizeof *(vector).items); \
        if ((part)->loading) \
            (vector).capacity = (vector).count; \
    } while (0)

/* For a vector whose items the caller passes next. A loaded one has that many, cleared. */
#define PART_LENGTH(part, vector) \
    do { \
        (vector).count = part_count(part, (vector).count); \
        if ((part)->loading) { \
            (vector).capacity = (vector).count; \
            (vector).items = (vector).count ? xcalloc((vector).count, sizeof *(vector).items) : NULL; \
        } \
    } while (0)
