#include "base/shell_word.h"

void shell_word_add(struct buffer *out, struct str word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./+:@";
    bool is_plain = true;

    for (size_t i = 0; i < word.len; i++)
        is_plain &= word.data[i] && strchr(plain, word.data[i]);
    buffer_printf(out, "%s%s", is_plain ? " " : " '", word.len && word.data[0] == '-' ? "./" : "");
    for (size_t quote; (quote = str_find(word, STR("'"))) != STR_NOT_FOUND; word = str_skip(word, quote + 1))
        buffer_printf(out, "%.*s'\"'\"'", (int)quote, word.data);
    buffer_printf(out, "%.*s%s", STR_ARG(word), is_plain ? "" : "'");
}
