#include "engine/job/part.h"

bool part_require(struct part *part, bool condition)
{
    if (part->loading && !condition) {
        part->damaged = true;
        part->rest = (struct str){0};
    }
    return !part->damaged;
}

/* The caller has checked the size. */
static struct str take(struct part *part, size_t size)
{
    struct str taken = str_slice(part->rest, 0, size);
    part->rest = str_skip(part->rest, size);
    return taken;
}

void part_bytes(struct part *part, void *data, size_t size)
{
    if (!part->loading)
        buffer_add_bytes(&part->saved, data, size);
    else if (size && part_require(part, size <= part->rest.len))
        memcpy(data, take(part, size).data, size);
    else if (size)
        memset(data, 0, size);
}

/* Seven bits to a byte, the lowest first. */
uint64_t part_number(struct part *part, uint64_t number)
{
    if (!part->loading) {
        uint64_t rest = number;

        for (; rest >= 0x80; rest >>= 7)
            buffer_add_char(&part->saved, (char)(rest | 0x80));
        buffer_add_char(&part->saved, (char)rest);
        return number;
    }
    number = 0;
    for (unsigned shift = 0; part_require(part, shift < 64 && part->rest.len); shift += 7) {
        uint8_t byte = (uint8_t)*take(part, 1).data;

        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    return 0;
}

uint64_t part_total(struct part *part, uint64_t total)
{
    uint64_t passed = part_number(part, total);

    return part->loading ? total + passed : 0;
}

size_t part_count(struct part *part, size_t count)
{
    count = part_number(part, count);
    return part_require(part, count <= part->rest.len) ? count : 0;
}

struct str part_view(struct part *part, struct str text)
{
    size_t size = part_count(part, text.len);

    if (part->loading)
        return take(part, size);
    buffer_add(&part->saved, text);
    return text;
}

void part_text(struct part *part, char **text)
{
    /* With its NUL, which tells "" from NULL. */
    struct str bytes =
        part_view(part, part->loading || !*text ? (struct str){0} : (struct str){*text, strlen(*text) + 1});

    if (part->loading)
        *text = bytes.len && part_require(part, bytes.data[bytes.len - 1] == '\0') ? xstrdup(bytes.data) : NULL;
}

void part_str(struct part *part, struct str *text, struct arena *arena)
{
    struct str bytes = part_view(part, *text);

    if (part->loading)
        *text = arena_str(arena, bytes);
}

void *part_array(struct part *part, void *items, size_t *count, size_t item_size)
{
    struct str bytes = part_view(part, (struct str){items, *count * item_size});

    if (!part->loading)
        return items;
    *count = part_require(part, bytes.len % item_size == 0) ? bytes.len / item_size : 0;
    return *count ? memcpy(xmalloc(bytes.len), bytes.data, bytes.len) : NULL;
}
