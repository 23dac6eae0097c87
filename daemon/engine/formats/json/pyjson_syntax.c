#include "engine/formats/json/pyjson_syntax.h"

#include <math.h>
#include <stdlib.h>

#include "base/map.h"
#include "base/number.h"
#include "base/scan.h"
#include "base/utf8.h"

enum { SMALL_DICT_MAX = 16, SAFE_DIGITS_MAX = 18 };

void syntax_reset(struct syntax *syntax, const char *end)
{
    arena_reset(&syntax->arena);
    syntax->end = end;
    syntax->items.count = syntax->members.count = 0;
}

void syntax_free(struct syntax *syntax)
{
    arena_free(&syntax->arena);
    free(syntax->items.items);
    free(syntax->members.items);
    buffer_free(&syntax->unescaped);
}

const char *syntax_fail(struct syntax *syntax, const char *at, const char *problem)
{
    syntax->problem = problem;
    syntax->problem_at = at;
    return NULL;
}

/* Stops at a quote, a backslash, a control character or a byte beyond ASCII. */
static inline const char *skip_plain_text(const char *at)
{
    for (;; at += 8) {
        uint64_t word = load_word(at);
        uint64_t special = (word | (word - EACH_BYTE(' ')) | ((word ^ EACH_BYTE('"')) - EACH_BYTE(1)) |
                            ((word ^ EACH_BYTE('\\')) - EACH_BYTE(1))) &
                           EACH_BYTE(0x80);
        if (special)
            return at + __builtin_ctzll(special) / 8;
    }
}

static bool read_hex4(const char *at, uint32_t *number)
{
    *number = 0;
    for (int i = 0; i < 4; i++) {
        uint32_t digit = (uint32_t)(at[i] - '0'), letter = (uint32_t)((at[i] | 0x20) - 'a');
        if (digit > 9 && letter > 5)
            return false;
        *number = *number << 4 | (digit <= 9 ? digit : letter + 10);
    }
    return true;
}

static const char *read_escape(struct syntax *syntax, const char *at)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, at[1], sizeof letters - 1);
    uint32_t unit, low;

    if (letter) {
        buffer_add_char(&syntax->unescaped, meanings[letter - letters]);
        return at + 2;
    }
    if (at[1] != 'u' || !read_hex4(at + 2, &unit))
        return syntax_fail(syntax, at, "a string holds an invalid escape");
    at += 6;
    if ((unit & 0xfc00) == 0xd800 && at[0] == '\\' && at[1] == 'u' && read_hex4(at + 2, &low) &&
        (low & 0xfc00) == 0xdc00) {
        unit = 0x10000 + ((unit & 0x3ff) << 10 | (low & 0x3ff));
        at += 6;
    }
    utf8_encode(&syntax->unescaped, unit);
    return at;
}

static const char *read_unusual_string(struct syntax *syntax, const char *at, struct str *text)
{
    syntax->unescaped.len = 0;
    while (at && *at != '"') {
        const char *next = skip_plain_text(at);
        uint32_t code_point;

        if (*at == '\\') {
            at = read_escape(syntax, at);
            continue;
        }
        if ((unsigned char)*at < ' ')
            return syntax_fail(syntax, at, "a string holds a line break or another control character");
        if (next == at)
            next += utf8_decode((struct str){at, (size_t)(syntax->end - at)}, &code_point);
        if (next == at)
            return syntax_fail(syntax, at, "a string is not valid UTF-8");
        buffer_add_bytes(&syntax->unescaped, at, (size_t)(next - at));
        at = next;
    }
    if (!at)
        return NULL;
    *text = arena_str(&syntax->arena, buffer_str(&syntax->unescaped));
    return at + 1;
}

static inline const char *read_string(struct syntax *syntax, const char *quote, struct str *text)
{
    const char *start = quote + 1, *stop = skip_plain_text(start);

    if (UNLIKELY(*stop != '"'))
        return read_unusual_string(syntax, start, text);
    *text = (struct str){start, (size_t)(stop - start)};
    return stop + 1;
}

static struct pyval long_integer(const char *start, const char *end)
{
    bool negative = *start == '-';
    uint64_t size;

    if (str_to_u64((struct str){start + negative, (size_t)(end - start) - negative}, &size) &&
        size <= (uint64_t)INT64_MAX + negative)
        return (struct pyval){.kind = PY_INT, .integer = (int64_t)(negative ? 0 - size : size)};
    return (struct pyval){.kind = PY_BIG_INT, .count = (uint32_t)(end - start), .text = start};
}

static inline const char *read_number(struct syntax *syntax, const char *start, struct pyval *value)
{
    const char *digits = start + (*start == '-'), *at = digits;
    uint64_t size = 0;

    if (*at == '0')
        at++;
    else
        for (; is_digit(*at); at++)
            size = size * 10 + (uint64_t)(*at - '0');
    if (*at == '.' || (*at | 0x20) == 'e') {
        *value = (struct pyval){.kind = PY_FLOAT};
        const char *end = double_parse(start, syntax->end, &value->number);
        if (UNLIKELY(!end || (*at == '.' && !is_digit(at[1]))))
            return syntax_fail(syntax, at, "a number is malformed");
        return end;
    }
    if (UNLIKELY(at - digits > SAFE_DIGITS_MAX))
        *value = long_integer(start, at);
    else
        *value = (struct pyval){.kind = PY_INT, .integer = digits == start ? (int64_t)size : -(int64_t)size};
    return at;
}

static const char *read_word(struct syntax *syntax, const char *at, struct pyval *value)
{
    static const struct {
        struct str text;
        struct pyval value;
    } words[] = {
        {STR_INIT("null"), {.kind = PY_NONE}},
        {STR_INIT("true"), {.kind = PY_BOOL, .integer = 1}},
        {STR_INIT("false"), {.kind = PY_BOOL, .integer = 0}},
        {STR_INIT("NaN"), {.kind = PY_FLOAT, .number = NAN}},
        {STR_INIT("Infinity"), {.kind = PY_FLOAT, .number = INFINITY}},
        {STR_INIT("-Infinity"), {.kind = PY_FLOAT, .number = -INFINITY}},
    };

#pragma GCC unroll 6
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (memcmp(at, words[i].text.data, words[i].text.len) == 0) {
            *value = words[i].value;
            return at + words[i].text.len;
        }
    }
    return syntax_fail(syntax, at, "expected a value");
}

static inline const char *read_key(struct syntax *syntax, const char *at, struct str *key)
{
    if (UNLIKELY(*at != '"'))
        return syntax_fail(syntax, at, "expected a key in double quotes");
    at = read_string(syntax, at, key);
    if (UNLIKELY(!at))
        return NULL;
    if (at[0] == ':' && at[1] == ' ')
        return syntax_skip_space(at + 2);
    at = syntax_skip_space(at);
    return *at == ':' ? syntax_skip_space(at + 1) : syntax_fail(syntax, at, "expected ':' after the key");
}

const char *syntax_key(struct syntax *syntax, const char *at, struct str *key)
{
    return read_key(syntax, at, key);
}

static const char *read_list(struct syntax *syntax, const char *at, unsigned depth, struct pyval *list);
static const char *read_dict(struct syntax *syntax, const char *at, unsigned depth, struct pyval *dict);

static inline __attribute__((always_inline)) const char *read_value(struct syntax *syntax, const char *at,
                                                                    unsigned depth, struct pyval *value)
{
    if (*at == '"') {
        struct str text = {0};
        at = read_string(syntax, at, &text);
        *value = pyval_from_str(text);
        return at;
    }
    if (is_digit(at[*at == '-']))
        return read_number(syntax, at, value);
    if (*at != '{' && *at != '[')
        return read_word(syntax, at, value);
    if (UNLIKELY(depth >= PYJSON_DEPTH_MAX))
        return syntax_fail(syntax, at, "values are nested deeper than the limit of 400 levels");
    return *at == '{' ? read_dict(syntax, at, depth + 1, value) : read_list(syntax, at, depth + 1, value);
}

const char *syntax_value(struct syntax *syntax, const char *at, unsigned depth, struct pyval *value)
{
    return read_value(syntax, at, depth, value);
}

/* A value was just stored field by field, and one wide load of it would stall until those stores retire. */
static inline void copy_fresh(struct pyval *to, const volatile struct pyval *from)
{
    to->kind = from->kind;
    to->count = from->count;
    to->integer = from->integer;
}

static const char *read_list(struct syntax *syntax, const char *at, unsigned depth, struct pyval *list)
{
    size_t first = syntax->items.count;

    at = syntax_skip_space(at + 1);
    for (bool more = *at != ']'; more;) {
        struct pyval item;

        at = read_value(syntax, at, depth, &item);
        if (UNLIKELY(!at))
            return NULL;
        copy_fresh(VECTOR_GROW(syntax->items), &item);
        at = syntax_skip_space(at);
        more = *at == ',';
        if (more)
            at = syntax_skip_space(at + 1);
        else if (UNLIKELY(*at != ']'))
            return syntax_fail(syntax, at, "expected ',' or ']'");
    }
    *list = (struct pyval){.kind = PY_LIST, .count = (uint32_t)(syntax->items.count - first)};
    if (list->count)
        list->items = arena_copy(&syntax->arena, syntax->items.items + first, list->count * sizeof *list->items);
    syntax->items.count = first;
    return at + 1;
}

/* As in Python, a repeated key keeps its first place and takes its last value. Returns the new count. */
static uint32_t merge_repeated_keys(struct syntax *syntax, struct pymember *members, size_t count)
{
    struct map places = {0};
    uint32_t kept = 0;

    if (count > SMALL_DICT_MAX)
        map_init(&places, &syntax->arena, count);
    for (size_t i = 0; i < count; i++) {
        size_t place = 0;
        if (count > SMALL_DICT_MAX) {
            bool added;
            struct map_entry *entry = map_put(&places, members[i].key, &added);
            place = entry->number = added ? kept : entry->number;
        } else {
            while (place < kept && !str_equal(members[place].key, members[i].key))
                place++;
        }
        members[place] = members[i];
        kept += place == kept;
    }
    return kept;
}

/* One of 64 bits, chosen so that the keys of a tensor all differ and need no search for repeats. */
static inline uint64_t key_bit(struct str key)
{
    return UINT64_C(1) << (key.len ? ((unsigned char)key.data[key.len - 1] + key.len * 3) % 64 : 0);
}

static const char *read_dict(struct syntax *syntax, const char *at, unsigned depth, struct pyval *dict)
{
    size_t first = syntax->members.count;
    uint64_t seen = 0, repeated = 0;

    at = syntax_skip_space(at + 1);
    for (bool more = *at != '}'; more;) {
        struct str key = {0};
        struct pyval value;

        at = read_key(syntax, at, &key);
        if (UNLIKELY(!at || !(at = read_value(syntax, at, depth, &value))))
            return NULL;
        struct pymember *member = VECTOR_GROW(syntax->members);
        member->key = key;
        copy_fresh(&member->value, &value);
        repeated |= seen & key_bit(key);
        seen |= key_bit(key);
        at = syntax_skip_space(at);
        more = *at == ',';
        if (more)
            at = syntax_skip_space(at + 1);
        else if (UNLIKELY(*at != '}'))
            return syntax_fail(syntax, at, "expected ',' or '}'");
    }
    *dict = (struct pyval){.kind = PY_DICT, .count = (uint32_t)(syntax->members.count - first)};
    if (repeated)
        dict->count = merge_repeated_keys(syntax, syntax->members.items + first, dict->count);
    if (dict->count)
        dict->members = arena_copy(&syntax->arena, syntax->members.items + first, dict->count * sizeof *dict->members);
    syntax->members.count = first;
    return at + 1;
}

#define COMMENT "JSON has no comments; remove this one"

const char *syntax_advice(struct str text, size_t offset, const char *problem)
{
    static const struct {
        struct str mark;
        const char *advice;
    } slips[] = {
        {STR_INIT("//"), COMMENT},
        {STR_INIT("/*"), COMMENT},
        {STR_INIT("#"), COMMENT},
        {STR_INIT("```"), "remove the ``` lines around the text"},
        {STR_INIT("<<<<<<<"), "a merge conflict is not resolved here"},
        {STR_INIT("'"), "replace the single quotes by double ones"},
        {STR_INIT("“"), "replace the curly quotes by straight ones"},
        {STR_INIT("\xc2\xa0"), "replace the no-break space by a plain one"},
        {STR_INIT("："), "replace the full-width colon by a plain one"},
        {STR_INIT("，"), "replace the full-width comma by a plain one"},
    };
    struct str before = scan_trim(str_slice(text, 0, offset)), rest = str_skip(text, offset);

    for (size_t i = 0; i < ARRAY_LEN(slips); i++)
        if (str_starts_with(rest, slips[i].mark))
            return slips[i].advice;
    if (str_ends_with(before, STR(",")) && (str_starts_with(rest, STR("}")) || str_starts_with(rest, STR("]"))))
        return "remove the comma before this bracket";
    return problem;
}
