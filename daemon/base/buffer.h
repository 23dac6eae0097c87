/* buffer.h - a growable run of bytes on the heap. All zeros is an empty one. */
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/macros.h"
#include "base/str.h"

struct buffer {
    char *data;
    size_t len, capacity;
};

void buffer_grow(struct buffer *buffer, size_t extra);
void buffer_free(struct buffer *buffer);

/* Returns room for `extra` bytes after the content. The caller adds what it wrote to `len`. */
static inline char *buffer_reserve(struct buffer *buffer, size_t extra)
{
    if (UNLIKELY(buffer->capacity - buffer->len <= extra))
        buffer_grow(buffer, extra);
    return buffer->data + buffer->len;
}

static inline void buffer_add_bytes(struct buffer *buffer, const void *data, size_t size)
{
    if (size) {
        memcpy(buffer_reserve(buffer, size), data, size);
        buffer->len += size;
    }
}

static inline void buffer_add(struct buffer *buffer, struct str text)
{
    buffer_add_bytes(buffer, text.data, text.len);
}

static inline void buffer_add_char(struct buffer *buffer, char byte)
{
    *buffer_reserve(buffer, 1) = byte;
    buffer->len++;
}

static inline struct str buffer_str(const struct buffer *buffer)
{
    return (struct str){buffer->data, buffer->len};
}

/* The content as a C string, until the next change. */
const char *buffer_cstr(struct buffer *buffer);
/* These empty the buffer, and give its content as a C string on the heap, or in an arena. */
char *buffer_release(struct buffer *buffer);
struct str buffer_move_to(struct buffer *buffer, struct arena *arena);

void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_add_int(struct buffer *buffer, int64_t number);
/* As Python prints it (number.h). */
void buffer_add_double(struct buffer *buffer, double number);
/* Escapes valid UTF-8 for use inside a JSON string; the second form adds the quotes too. */
void buffer_add_json_escaped(struct buffer *buffer, struct str text);
void buffer_add_json_string(struct buffer *buffer, struct str text);
