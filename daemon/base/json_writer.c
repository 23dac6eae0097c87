#include "base/json_writer.h"

#include <assert.h>
#include <math.h>

#include "base/utf8.h"

static bool is_plain(unsigned char byte)
{
    return byte >= 0x20 && byte < 0x7f && byte != '"' && byte != '\\';
}

/* Tests eight bytes at once: a byte below n borrows from its top bit when n is subtracted. */
static inline bool is_plain_word(const char *bytes)
{
    const uint64_t ones = 0x0101010101010101;
    uint64_t word;

    memcpy(&word, bytes, sizeof word);
    uint64_t special = (word - ones * 0x20) | ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones);
    return !((special | word | (word + ones)) & ones * 0x80);
}

static inline size_t plain_length(struct str text)
{
    size_t length = 0;

    while (length + 8 <= text.len && is_plain_word(text.data + length))
        length += 8;
    if (text.len >= 8 && length + 8 > text.len && is_plain_word(text.data + text.len - 8))
        return text.len;
    while (length < text.len && is_plain((unsigned char)text.data[length]))
        length++;
    return length;
}

static void add_character(struct buffer *out, uint32_t code_point, bool ascii)
{
    static const char letters[0x80] = {
        ['"'] = '"', ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};

    if (code_point < 0x80 && letters[code_point])
        buffer_add_bytes(out, (char[]){'\\', letters[code_point]}, 2);
    else if (code_point >= 0x20 && !ascii)
        utf8_encode(out, code_point);
    else if (code_point <= 0xffff)
        buffer_printf(out, "\\u%04x", code_point);
    else
        buffer_printf(out, "\\u%04x\\u%04x", 0xd7c0 + (code_point >> 10), 0xdc00 + (code_point & 0x3ff));
}

static void add_escaped(struct buffer *out, struct str text, bool ascii)
{
    for (;;) {
        size_t plain = plain_length(text);
        uint32_t code_point;

        buffer_add_bytes(out, text.data, plain);
        if (plain == text.len)
            return;
        size_t length = utf8_decode(str_skip(text, plain), &code_point);
        add_character(out, length ? code_point : UTF8_REPLACEMENT, ascii);
        text = str_skip(text, plain + MAX(length, 1));
    }
}

/* Copies the text, and returns whether all of it is plain. The last word may overlap the one before. */
static inline bool copy_plain(char *room, struct str text)
{
    bool plain = true;

    if (text.len < 8) {
        for (size_t at = 0; at < text.len; at++)
            plain &= is_plain((unsigned char)(room[at] = text.data[at]));
        return plain;
    }
    for (size_t at = 0; at < text.len - 8; at += 8)
        plain &= is_plain_word(memcpy(room + at, text.data + at, 8));
    return plain && is_plain_word(memcpy(room + text.len - 8, text.data + text.len - 8, 8));
}

static inline void add_string(struct buffer *out, struct str text, bool ascii)
{
    char *room = buffer_reserve(out, text.len + 2);

    if (copy_plain(room + 1, text)) {
        out->len += text.len + 2;
        room[0] = room[text.len + 1] = '"';
        return;
    }
    buffer_add_char(out, '"');
    add_escaped(out, text, ascii);
    buffer_add_char(out, '"');
}

void buffer_add_json_escaped(struct buffer *buffer, struct str text)
{
    add_escaped(buffer, text, false);
}

void buffer_add_json_string(struct buffer *buffer, struct str text)
{
    add_string(buffer, text, false);
}

static bool breaks_lines(const struct json_writer *json)
{
    return json->indent && !json->line_depth;
}

static void break_line(struct json_writer *json)
{
    size_t spaces = (size_t)json->indent * json->depth;

    buffer_add_char(json->out, '\n');
    memset(buffer_reserve(json->out, spaces), ' ', spaces);
    json->out->len += spaces;
}

static inline void begin_item(struct json_writer *json)
{
    if (json->position == JSON_AT_NEXT_ITEM && !json->tight && !breaks_lines(json))
        buffer_add(json->out, STR(", "));
    else if (json->position == JSON_AT_NEXT_ITEM)
        buffer_add_char(json->out, ',');
    if (json->position != JSON_AT_VALUE && breaks_lines(json))
        break_line(json);
}

void json_put_key(struct json_writer *json, struct str key)
{
    begin_item(json);
    add_string(json->out, key, json->ascii);
    if (json->tight)
        buffer_add_char(json->out, ':');
    else
        buffer_add(json->out, STR(": "));
    json->position = JSON_AT_VALUE;
}

struct buffer *json_begin_value(struct json_writer *json, const char *key)
{
    if (key)
        json_put_key(json, str_from(key));
    else
        begin_item(json);
    json->position = JSON_AT_NEXT_ITEM;
    return json->out;
}

void json_open(struct json_writer *json, const char *key, char bracket)
{
    buffer_add_char(json_begin_value(json, key), bracket);
    json->depth++;
    json->position = JSON_AT_FIRST_ITEM;
}

void json_open_line(struct json_writer *json, const char *key, char bracket)
{
    json_open(json, key, bracket);
    if (!json->line_depth)
        json->line_depth = json->depth;
}

void json_close(struct json_writer *json, char bracket)
{
    assert(json->depth > 0);
    json->depth--;
    if (json->position == JSON_AT_NEXT_ITEM && breaks_lines(json))
        break_line(json);
    if (json->line_depth > json->depth)
        json->line_depth = 0;
    buffer_add_char(json->out, bracket);
    if (json->ends_line && !json->depth)
        buffer_add_char(json->out, '\n');
    json->position = JSON_AT_NEXT_ITEM;
}

void json_put_text(struct json_writer *json, const char *key, struct str text)
{
    add_string(json_begin_value(json, key), text, json->ascii);
}

void json_put_int(struct json_writer *json, const char *key, int64_t number)
{
    buffer_add_int(json_begin_value(json, key), number);
}

static struct str non_finite_name(double number)
{
    return isnan(number) ? STR("NaN") : number > 0 ? STR("Infinity") : STR("-Infinity");
}

void json_put_double(struct json_writer *json, const char *key, double number)
{
    if (isfinite(number))
        buffer_add_double(json_begin_value(json, key), number);
    else
        json_put_encoded(json, key, non_finite_name(number));
}

void json_put_number(struct json_writer *json, const char *key, double number)
{
    if (!isfinite(number))
        json_put_text(json, key, non_finite_name(number));
    else if (fabs(number) < 0x1p53 && number == floor(number))
        json_put_int(json, key, (int64_t)number);
    else
        json_put_double(json, key, number);
}

void json_put_bool(struct json_writer *json, const char *key, bool truth)
{
    json_put_encoded(json, key, truth ? STR("true") : STR("false"));
}

void json_put_null(struct json_writer *json, const char *key)
{
    json_put_encoded(json, key, STR("null"));
}

void json_put_encoded(struct json_writer *json, const char *key, struct str encoded)
{
    buffer_add(json_begin_value(json, key), encoded);
}
