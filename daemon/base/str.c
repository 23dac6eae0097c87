#include "base/str.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/macros.h"

size_t str_find(struct str text, struct str needle)
{
    if (needle.len == 0)
        return 0;
    if (text.len < needle.len)
        return STR_NOT_FOUND;
    /* glibc's memmem builds a table first, which costs more than the search in an op's name. */
    const char *last = text.data + (text.len - needle.len);
    for (const char *at = text.data; at <= last; at++) {
        at = memchr(at, needle.data[0], (size_t)(last - at) + 1);
        if (!at)
            break;
        if (at[needle.len - 1] == needle.data[needle.len - 1] && memcmp(at, needle.data, needle.len) == 0)
            return (size_t)(at - text.data);
    }
    return STR_NOT_FOUND;
}

size_t str_find_last(struct str text, struct str needle)
{
    if (text.len < needle.len)
        return STR_NOT_FOUND;
    for (size_t at = text.len - needle.len + 1; at-- > 0;)
        if (str_starts_with(str_skip(text, at), needle))
            return at;
    return STR_NOT_FOUND;
}

int str_compare(struct str a, struct str b)
{
    size_t shared = MIN(a.len, b.len);
    int order = shared ? memcmp(a.data, b.data, shared) : 0;

    return order ? order : COMPARE(a.len, b.len);
}

bool str_is_one_of(struct str text, const struct str *choices, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (str_equal(text, choices[i]))
            return true;
    return false;
}

bool str_contains_one_of(struct str text, const struct str *needles, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (str_contains(text, needles[i]))
            return true;
    return false;
}

bool str_is_digits(struct str text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
    return text.len > 0;
}

bool str_to_u64(struct str text, uint64_t *number)
{
    uint64_t total = 0;

    if (!str_is_digits(text))
        return false;
    for (size_t i = 0; i < text.len; i++)
        if (__builtin_mul_overflow(total, 10, &total) || __builtin_add_overflow(total, text.data[i] - '0', &total))
            return false;
    *number = total;
    return true;
}

struct str str_pop_first(struct str *text)
{
    const char *dot = text->len ? memchr(text->data, '.', text->len) : NULL;
    struct str first = str_slice(*text, 0, dot ? (size_t)(dot - text->data) : text->len);

    *text = str_skip(*text, first.len + (dot != NULL));
    return first;
}

struct str str_pop_last(struct str *text)
{
    size_t start = text->len;

    while (start > 0 && text->data[start - 1] != '.')
        start--;
    struct str last = str_skip(*text, start);
    text->len = start ? start - 1 : 0;
    return last;
}

struct str str_segment(struct str text, size_t index)
{
    while (index-- > 0 && text.len)
        str_pop_first(&text);
    return str_pop_first(&text);
}

size_t str_segment_count(struct str text)
{
    size_t count = 1;

    for (size_t i = 0; i < text.len; i++)
        count += text.data[i] == '.';
    return count;
}

uint64_t str_hash(struct str text)
{
    return text.len ? XXH3_64bits(text.data, text.len) : 0;
}
