#include "engine/view/words.h"

static int lower(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter | 0x20 : letter;
}

static bool has_word(struct str text, struct str word)
{
    int first = lower(word.data[0]);

    for (size_t at = 0; at + word.len <= text.len; at++) {
        size_t same = 1;

        if (lower(text.data[at]) != first)
            continue;
        while (same < word.len && lower(text.data[at + same]) == lower(word.data[same]))
            same++;
        if (same == word.len)
            return true;
    }
    return false;
}

bool text_has_words(struct str text, struct str words)
{
    for (size_t start = 0, end; start < words.len; start = end + 1) {
        for (end = start; end < words.len && words.data[end] != ' ';)
            end++;
        if (end > start && !has_word(text, str_slice(words, start, end)))
            return false;
    }
    return true;
}
