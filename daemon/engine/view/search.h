/* search.h - a user's search through the names of calls and rows. */
#pragma once

#include <locale.h>

#include "base/buffer.h"

struct name_search {
    struct buffer text, room; /* The first is in lower case. */
    bool is_plain;            /* ASCII without a backslash, so names can be searched as they are. */
    bool has_escapes;
    locale_t letters;
};

struct name_search search_for(const char *text);
void search_fini(struct name_search *search);

/* Whether the name has every word of the search, in any case. Or the search is the name as the CLI prints it, perhaps
 * with more behind it, such as a value's place. */
bool search_finds(struct name_search *search, struct str name);
