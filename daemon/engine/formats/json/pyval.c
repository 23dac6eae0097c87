/* Recursion here follows a value's nesting, which the reader bounds (PYJSON_DEPTH_MAX). */
#include "engine/formats/json/pyval.h"

#include "base/number.h"
#include "base/scan.h"
#include "base/utf8.h"

bool pyval_number(const struct pyval *value, double *number)
{
    switch (value ? value->kind : PY_NONE) {
    case PY_FLOAT:
        *number = value->number;
        return true;
    case PY_INT:
        *number = (double)value->integer;
        return true;
    case PY_BIG_INT:
        return double_parse(value->text, value->text + value->count, number) != NULL;
    default:
        return false;
    }
}

bool pyval_loose_number(const struct pyval *value, double *number)
{
    if (!value || value->kind != PY_STR || value->count == 0)
        return pyval_number(value, number);
    struct str text = scan_trim(pyval_str(value));
    const char *start = text.data, *end = start + text.len;

    if (end - start > 1 && start[0] == '+' && start[1] != '-')
        start++;
    /* The parser also takes C's "nan(...)". */
    return start < end && end[-1] != ')' && double_parse(start, end, number) == end;
}

const struct pyval *pyval_get(const struct pyval *dict, struct str key)
{
    if (dict && dict->kind == PY_DICT)
        for (size_t i = 0; i < dict->count; i++)
            if (str_equal(dict->members[i].key, key))
                return &dict->members[i].value;
    return NULL;
}

static const struct pyval *or_none(const struct pyval *value)
{
    static const struct pyval none = {.kind = PY_NONE};

    return value ? value : &none;
}

static struct str text_of(const struct pyval *value)
{
    return (struct str){value->text, value->count};
}

struct pyval pyval_copy(struct arena *arena, const struct pyval *value)
{
    struct pyval copy = *or_none(value);

    if (copy.kind == PY_STR || copy.kind == PY_BIG_INT) {
        copy.text = arena_str(arena, text_of(&copy)).data;
    } else if (copy.kind == PY_LIST) {
        struct pyval *items = arena_alloc(arena, copy.count * sizeof *items);
        for (size_t i = 0; i < copy.count; i++)
            items[i] = pyval_copy(arena, &copy.items[i]);
        copy.items = items;
    } else if (copy.kind == PY_DICT) {
        struct pymember *members = arena_alloc(arena, copy.count * sizeof *members);
        for (size_t i = 0; i < copy.count; i++) {
            members[i].key = arena_str(arena, copy.members[i].key);
            members[i].value = pyval_copy(arena, &copy.members[i].value);
        }
        copy.members = members;
    }
    return copy;
}

/* Python's repr escapes controls, format characters, separators but the space, and private use. It
 * also escapes what its Unicode version leaves unassigned, which is not followed here. */
static bool is_printable(uint32_t code_point)
{
    static const uint32_t hidden[][2] = {
        {0x00, 0x1f},     {0x7f, 0xa0},     {0xad, 0xad},     {0x600, 0x605},     {0x61c, 0x61c},
        {0x6dd, 0x6dd},   {0x70f, 0x70f},   {0x1680, 0x1680}, {0x180e, 0x180e},   {0x2000, 0x200f},
        {0x2028, 0x202f}, {0x205f, 0x206f}, {0x3000, 0x3000}, {0xe000, 0xf8ff},   {0xfdd0, 0xfdef},
        {0xfeff, 0xfeff}, {0xfff0, 0xfffb}, {0xfffe, 0xffff}, {0xe0000, 0xe00ff}, {0xe01f0, 0x10ffff},
    };

    for (size_t i = 0; i < ARRAY_LEN(hidden) && code_point >= hidden[i][0]; i++)
        if (code_point <= hidden[i][1])
            return false;
    return true;
}

static void add_escape(struct buffer *out, uint32_t code_point)
{
    static const char letters[' '] = {['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};

    if (code_point < sizeof letters && letters[code_point])
        buffer_printf(out, "\\%c", letters[code_point]);
    else if (code_point <= 0xff)
        buffer_printf(out, "\\x%02x", code_point);
    else if (code_point <= 0xffff)
        buffer_printf(out, "\\u%04x", code_point);
    else
        buffer_printf(out, "\\U%08x", code_point);
}

static void add_string_repr(struct buffer *out, struct str text)
{
    char quote = str_contains(text, STR("'")) && !str_contains(text, STR("\"")) ? '"' : '\'';
    size_t plain = 0;

    buffer_add_char(out, quote);
    for (size_t at = 0; at < text.len;) {
        char byte = text.data[at];
        if (byte >= ' ' && byte <= '~' && byte != quote && byte != '\\') {
            at++;
            continue;
        }
        buffer_add(out, str_slice(text, plain, at));
        uint32_t code_point;
        size_t length = utf8_decode(str_skip(text, at), &code_point);
        if (byte == quote || byte == '\\')
            buffer_add_char(out, '\\');
        if (length && !is_printable(code_point))
            add_escape(out, code_point);
        else
            utf8_encode(out, length ? code_point : UTF8_REPLACEMENT);
        plain = at += length ? length : 1;
    }
    buffer_add(out, str_skip(text, plain));
    buffer_add_char(out, quote);
}

void pyval_add_repr(struct buffer *out, const struct pyval *value)
{
    value = or_none(value);
    switch (value->kind) {
    case PY_NONE:
        buffer_add(out, STR("None"));
        break;
    case PY_BOOL:
        buffer_add(out, value->integer ? STR("True") : STR("False"));
        break;
    case PY_INT:
        buffer_add_int(out, value->integer);
        break;
    case PY_BIG_INT:
        buffer_add(out, text_of(value));
        break;
    case PY_FLOAT:
        buffer_add_double(out, value->number);
        break;
    case PY_STR:
        add_string_repr(out, text_of(value));
        break;
    case PY_LIST:
    case PY_DICT:
        buffer_add_char(out, value->kind == PY_LIST ? '[' : '{');
        for (size_t i = 0; i < value->count; i++) {
            if (i)
                buffer_add(out, STR(", "));
            if (value->kind == PY_DICT) {
                add_string_repr(out, value->members[i].key);
                buffer_add(out, STR(": "));
            }
            pyval_add_repr(out, value->kind == PY_LIST ? &value->items[i] : &value->members[i].value);
        }
        buffer_add_char(out, value->kind == PY_LIST ? ']' : '}');
        break;
    }
}

void pyval_add_text(struct buffer *out, const struct pyval *value)
{
    if (value && value->kind == PY_STR)
        buffer_add(out, text_of(value));
    else
        pyval_add_repr(out, value);
}

void json_put_pyval(struct json_writer *json, const char *key, const struct pyval *value)
{
    value = or_none(value);
    switch (value->kind) {
    case PY_NONE:
        json_put_null(json, key);
        break;
    case PY_BOOL:
        json_put_bool(json, key, value->integer);
        break;
    case PY_INT:
        json_put_int(json, key, value->integer);
        break;
    case PY_BIG_INT:
        json_put_encoded(json, key, text_of(value));
        break;
    case PY_FLOAT:
        json_put_double(json, key, value->number);
        break;
    case PY_STR:
        json_put_text(json, key, text_of(value));
        break;
    case PY_LIST:
        json_open(json, key, '[');
        for (size_t i = 0; i < value->count; i++)
            json_put_pyval(json, NULL, &value->items[i]);
        json_close(json, ']');
        break;
    case PY_DICT:
        json_open(json, key, '{');
        for (size_t i = 0; i < value->count; i++) {
            json_put_key(json, value->members[i].key);
            json_put_pyval(json, NULL, &value->members[i].value);
        }
        json_close(json, '}');
        break;
    }
}

void pyval_add_json(struct buffer *out, const struct pyval *value)
{
    json_put_pyval(&(struct json_writer){.out = out}, NULL, value);
}
