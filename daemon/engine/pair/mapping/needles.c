#include "engine/pair/mapping/needles.h"

#include <limits.h>
#include <stdlib.h>

struct needle {
    struct str text;
    size_t index;
};

struct needles {
    struct needle *sorted;
    size_t starts[UCHAR_MAX + 2]; /* Where those with each first byte start. */
};

static int compare_needles(const void *a, const void *b)
{
    return str_compare(((const struct needle *)a)->text, ((const struct needle *)b)->text);
}

/* The first from `start` whose byte at `depth` is not below `byte`. All are longer than `depth`, and agree before it.
 */
static size_t first_from(const struct needle *sorted, size_t start, size_t end, size_t depth, unsigned byte)
{
    while (start < end) {
        size_t middle = start + (end - start) / 2;

        if ((unsigned char)sorted[middle].text.data[depth] < byte)
            start = middle + 1;
        else
            end = middle;
    }
    return start;
}

const struct needles *needles_create(struct arena *arena, const struct str *texts, size_t count)
{
    struct needles *needles = ARENA_NEW(arena, struct needles);

    needles->sorted = ARENA_ARRAY(arena, struct needle, count);
    for (size_t i = 0; i < count; i++)
        needles->sorted[i] = (struct needle){texts[i], i};
    qsort(needles->sorted, count, sizeof *needles->sorted, compare_needles);
    for (unsigned byte = 0; byte < ARRAY_LEN(needles->starts); byte++)
        needles->starts[byte] = first_from(needles->sorted, 0, count, 0, byte);
    return needles;
}

static void find_prefixes(const struct needles *needles, struct str text, needle_hits *hits)
{
    const struct needle *sorted = needles->sorted;
    unsigned byte = (unsigned char)text.data[0];
    size_t start = needles->starts[byte], end = needles->starts[byte + 1];

    for (size_t depth = 1; start < end; depth++) {
        for (; start < end && sorted[start].text.len == depth; start++)
            VECTOR_PUSH(*hits, sorted[start].index);
        if (depth == text.len)
            return;
        byte = (unsigned char)text.data[depth];
        start = first_from(sorted, start, end, depth, byte);
        end = first_from(sorted, start, end, depth, byte + 1);
    }
}

void needles_find(const struct needles *needles, struct str haystack, needle_hits *hits)
{
    hits->count = 0;
    for (; haystack.len; haystack = str_skip(haystack, 1))
        find_prefixes(needles, haystack, hits);
}
