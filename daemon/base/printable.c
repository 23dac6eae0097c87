#include "base/printable.h"

#include "base/utf8.h"

static bool moves_text(uint32_t code)
{
    return (code >= 0x80 && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

void printable_add(struct buffer *out, struct str text)
{
    while (text.len) {
        uint32_t code = 0;
        size_t length = utf8_decode(text, &code);

        if (length && code == '\n')
            buffer_add(out, STR("\\n"));
        else if (!length || code < ' ' || code == 0x7f)
            buffer_printf(out, "\\x%02x", (unsigned char)text.data[0]);
        else if (moves_text(code))
            buffer_printf(out, "\\u%04x", code);
        else
            buffer_add_bytes(out, text.data, length);
        text = str_skip(text, MAX(length, 1));
    }
}
