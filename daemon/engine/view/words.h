/* words.h - what the search boxes match. */
#pragma once

#include "base/str.h"

/* Whether the text has every space-separated word of `words`, in any case of ASCII. */
bool text_has_words(struct str text, struct str words);
