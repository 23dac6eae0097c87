#include "engine/view/search.h"

#include <strings.h>
#include <wctype.h>

#include "base/printable.h"
#include "base/scan.h"
#include "base/utf8.h"

/* By way of the capital, since a letter may have two small forms, as sigma has. */
static void add_folded(struct buffer *out, struct str text, locale_t letters)
{
    for (size_t length; text.len; text = str_skip(text, MAX(length, 1))) {
        uint32_t code;

        if (!(length = utf8_decode(text, &code)))
            code = UTF8_REPLACEMENT;
        utf8_encode(out, letters ? towlower_l(towupper_l(code, letters), letters) : code);
    }
}

struct name_search search_for(const char *text)
{
    struct name_search search = {.has_escapes = strchr(text, '\\') != NULL};

    search.is_plain = !search.has_escapes;
    for (const char *at = text; *at; at++)
        search.is_plain &= (unsigned char)*at < 0x80;
    search.letters = search.is_plain ? NULL : newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    add_folded(&search.text, scan_trim(str_from(text)), search.letters);
    return search;
}

void search_fini(struct name_search *search)
{
    buffer_free(&search->text);
    buffer_free(&search->room);
    if (search->letters)
        freelocale(search->letters);
}

/* Letters of the two cases differ in one bit, so most places are ruled out without a call. */
static bool has_word(struct str text, struct str word)
{
    for (size_t at = 0; word.len && at + word.len <= text.len; at++)
        if ((text.data[at] | 0x20) == (word.data[0] | 0x20) && strncasecmp(text.data + at, word.data, word.len) == 0)
            return true;
    return word.len == 0;
}

static bool fits(struct str search, struct str name)
{
    if (search.len > name.len && (search.data[name.len] == '.' || search.data[name.len] == ' ') && name.len &&
        strncasecmp(search.data, name.data, name.len) == 0)
        return true;
    while (search.len)
        if (!has_word(name, scan_until(&search, ' ')))
            return false;
    return true;
}

bool search_finds(struct name_search *search, struct str name)
{
    struct str text = buffer_str(&search->text);
    struct buffer printed = {0};

    if (search->is_plain)
        return fits(text, name);
    if (search->has_escapes)
        printable_add(&printed, name);
    search->room.len = 0;
    add_folded(&search->room, search->has_escapes ? buffer_str(&printed) : name, search->letters);
    buffer_free(&printed);
    return fits(text, buffer_str(&search->room));
}
