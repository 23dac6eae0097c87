#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/number.h"

void buffer_grow(struct buffer *buffer, size_t extra)
{
    if (extra > SIZE_MAX / 4)
        alloc_fail();
    buffer->capacity = MAX(buffer->capacity * 2, buffer->len + extra + 64);
    buffer->data = xreallocarray(buffer->data, buffer->capacity, 1);
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

const char *buffer_cstr(struct buffer *buffer)
{
    *buffer_reserve(buffer, 1) = '\0';
    return buffer->data;
}

char *buffer_release(struct buffer *buffer)
{
    buffer_cstr(buffer);

    char *text = buffer->data;

    *buffer = (struct buffer){0};
    return text;
}

struct str buffer_move_to(struct buffer *buffer, struct arena *arena)
{
    struct str text = arena_str(arena, buffer_str(buffer));

    buffer_free(buffer);
    return text;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    for (size_t room = 128;;) {
        va_list args;

        va_start(args, format);
        int needed = vsnprintf(buffer_reserve(buffer, room), room, format, args);
        va_end(args);
        if (needed < 0)
            alloc_fail();
        if ((size_t)needed < room) {
            buffer->len += (size_t)needed;
            return;
        }
        room = (size_t)needed + 1;
    }
}

void buffer_add_int(struct buffer *buffer, int64_t number)
{
    buffer->len += int_format(buffer_reserve(buffer, NUMBER_TEXT_MAX), number);
}

void buffer_add_double(struct buffer *buffer, double number)
{
    buffer->len += double_format(buffer_reserve(buffer, NUMBER_TEXT_MAX), number);
}
