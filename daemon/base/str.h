/* str.h - a read-only view of bytes. It owns nothing, may hold NUL and need not end in one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct str {
    const char *data; /* May be NULL when len is 0. */
    size_t len;
};

#define STR_NOT_FOUND SIZE_MAX
/* For literals: STR_INIT in static tables, STR in expressions. */
#define STR_INIT(literal) \
    { \
        "" literal, sizeof(literal) - 1 \
    }
#define STR(literal) ((struct str)STR_INIT(literal))
/* An object's own bytes, as a key or to hash. It must have no padding. */
#define STR_BYTES(object) ((struct str){(const char *)&(object), sizeof(object)})

/* The arguments of "%.*s". */
#define STR_ARG(text) (int)(text).len, (text).data ? (text).data : ""

static inline struct str str_from(const char *text)
{
    return (struct str){text, strlen(text)};
}

static inline bool str_equal(struct str a, struct str b)
{
    return a.len == b.len && (a.len == 0 || a.data == b.data || memcmp(a.data, b.data, a.len) == 0);
}

/* The bytes from `start` up to, but not including, `end`. */
static inline struct str str_slice(struct str text, size_t start, size_t end)
{
    return (struct str){start ? text.data + start : text.data, end - start};
}

static inline struct str str_skip(struct str text, size_t count)
{
    return str_slice(text, count, text.len);
}

static inline bool str_starts_with(struct str text, struct str prefix)
{
    return text.len >= prefix.len && str_equal(str_slice(text, 0, prefix.len), prefix);
}

static inline bool str_ends_with(struct str text, struct str suffix)
{
    return text.len >= suffix.len && str_equal(str_skip(text, text.len - suffix.len), suffix);
}

/* The offset of the first or last occurrence, or STR_NOT_FOUND. */
size_t str_find(struct str text, struct str needle);
size_t str_find_last(struct str text, struct str needle);

static inline bool str_contains(struct str text, struct str needle)
{
    return str_find(text, needle) != STR_NOT_FOUND;
}

/* Orders by bytes, as strcmp does. */
int str_compare(struct str a, struct str b);
bool str_is_one_of(struct str text, const struct str *choices, size_t count);
bool str_contains_one_of(struct str text, const struct str *needles, size_t count);

/* True for one or more ASCII digits and nothing else. */
bool str_is_digits(struct str text);
/* False unless the text is all digits and fits. */
bool str_to_u64(struct str text, uint64_t *number);

/* Remove and return the first or last dot-separated segment. The last one left empties `text`. */
struct str str_pop_first(struct str *text);
struct str str_pop_last(struct str *text);
/* The dot-separated segment at `index`, from 0; empty if there is none. */
struct str str_segment(struct str text, size_t index);
size_t str_segment_count(struct str text);

uint64_t str_hash(struct str text);
