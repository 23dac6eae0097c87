#include "base/utf8.h"

static bool is_surrogate(uint32_t code_point)
{
    return code_point >= 0xd800 && code_point <= 0xdfff;
}

size_t utf8_decode(struct str text, uint32_t *code_point)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text.data;

    if (text.len == 0)
        return 0;
    *code_point = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || text.len < length)
        return 0;
    *code_point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code_point = *code_point << 6 | (bytes[i] & 0x3f);
    }
    return *code_point < smallest[length] || *code_point > 0x10ffff || is_surrogate(*code_point) ? 0 : length;
}

void utf8_encode(struct buffer *out, uint32_t code_point)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};

    if (is_surrogate(code_point) || code_point > 0x10ffff)
        code_point = UTF8_REPLACEMENT;
    unsigned following = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    buffer_add_char(out, (char)(leads[following] | code_point >> 6 * following));
    while (following-- > 0)
        buffer_add_char(out, (char)(0x80 | (code_point >> 6 * following & 0x3f)));
}

void utf8_repair(struct buffer *out, struct str text)
{
    while (text.len) {
        uint32_t code_point;
        size_t length = utf8_decode(text, &code_point);

        utf8_encode(out, length ? code_point : UTF8_REPLACEMENT);
        text = str_skip(text, length ? length : 1);
    }
}

struct str utf8_skip_bom(struct str text)
{
    return str_starts_with(text, STR("\xef\xbb\xbf")) ? str_skip(text, 3) : text;
}
