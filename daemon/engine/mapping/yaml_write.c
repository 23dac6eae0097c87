/* Writes the one shape of YAML that drift emits, a flat map of row names. Nearly all need no quotes, and
 * libyaml's emitter would cost more than the comparison itself. */
#include <ctype.h>

#include "base/utf8.h"
#include "engine/mapping/yaml_file.h"

enum { SIMPLE_KEY_MAX = 1000 }; /* YAML wants "? " before a key of more than 1,024 characters. */

/* A letter first and a dot or a slash inside rule out numbers, booleans and null. */
static bool can_be_plain(struct str text)
{
    bool has_separator = false;

    for (size_t i = 0; i < text.len; i++) {
        unsigned char byte = (unsigned char)text.data[i];

        has_separator |= byte == '.' || byte == '/';
        if (byte > 0x7f || !(isalpha(byte) || (i && (isdigit(byte) || (byte && strchr("._/-", byte))))))
            return false;
    }
    return has_separator;
}

static bool needs_escape(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0xa0) || code == 0x2028 || code == 0x2029 || code == 0xfeff ||
           code == 0xfffe || code == 0xffff;
}

static void add_scalar(struct buffer *out, struct str text)
{
    if (can_be_plain(text)) {
        buffer_add(out, text);
        return;
    }
    buffer_add_char(out, '"');
    while (text.len) {
        uint32_t code;
        size_t length = utf8_decode(text, &code);

        if (!length)
            code = UTF8_REPLACEMENT;
        if (code == '"' || code == '\\')
            buffer_add_char(out, '\\');
        if (needs_escape(code))
            buffer_printf(out, "\\u%04x", code);
        else
            utf8_encode(out, code);
        text = str_skip(text, MAX(length, 1));
    }
    buffer_add_char(out, '"');
}

void yaml_add_pair(struct buffer *out, struct str key, struct str value)
{
    size_t start = out->len;

    add_scalar(out, key);
    if (out->len - start > SIMPLE_KEY_MAX) {
        out->len = start;
        buffer_add(out, STR("? "));
        add_scalar(out, key);
        buffer_add_char(out, '\n');
    }
    buffer_add(out, STR(": "));
    add_scalar(out, value);
    buffer_add_char(out, '\n');
}
