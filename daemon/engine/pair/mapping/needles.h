/* needles.h - finds which of many texts occur in a name, in time that hardly grows with their number.
 *
 * The sorted texts serve as a trie. The set never changes, so any thread may search it.
 */
#pragma once

#include "base/alloc.h"
#include "base/arena.h"

struct needles;

typedef VECTOR(size_t) needle_hits;

/* The texts are not empty, and are not copied. */
const struct needles *needles_create(struct arena *arena, const struct str *texts, size_t count);

/* Replaces `hits` with the index of each text that occurs, once for each place where it does. */
void needles_find(const struct needles *needles, struct str haystack, needle_hits *hits);
