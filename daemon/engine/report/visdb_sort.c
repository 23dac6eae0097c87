/* A stable sort, eight bytes of text at a time. Keys that tie so far form a range, which is sorted in its turn. */
#include <endian.h>
#include <stdlib.h>

#include "engine/report/visdb_keys.h"

enum { WORD_TEXT = 7, INSERTION_MAX = 12 };

struct item {
    uint64_t word;
    const struct index_key *key;
};

struct range {
    size_t first, count, offset; /* The texts agree before `offset`. */
};

/* Seven bytes, and then how many of them exist, so that a text sorts before any that it starts. */
static uint64_t word_at(struct str text, size_t offset)
{
    size_t left = text.len - offset;
    uint64_t word = 0;

    if (left >= sizeof word)
        memcpy(&word, text.data + offset, sizeof word);
    else if (left)
        memcpy(&word, text.data + offset, left);
    return (be64toh(word) & ~UINT64_C(0xff)) | MIN(left, WORD_TEXT + 1);
}

static void sort_items(struct item *items, size_t count, struct item *room)
{
    if (count <= INSERTION_MAX) {
        for (size_t i = 1; i < count; i++) {
            struct item item = items[i];
            size_t at = i;

            for (; at > 0 && items[at - 1].word > item.word; at--)
                items[at] = items[at - 1];
            items[at] = item;
        }
        return;
    }
    size_t half = count / 2, left = 0, right = half, out = 0;
    sort_items(items, half, room);
    sort_items(items + half, count - half, room);
    if (items[half - 1].word <= items[half].word)
        return;
    memcpy(room, items, half * sizeof *room);
    while (left < half && right < count)
        items[out++] = items[right].word < room[left].word ? items[right++] : room[left++];
    memcpy(items + out, room + left, (half - left) * sizeof *room);
}

/* Passes over the words that all the texts share. */
static size_t common_length(const struct item *items, size_t count, size_t offset)
{
    struct str common = str_skip(items[0].key->text, offset);

    for (size_t i = count; --i > 0 && common.len;)
        common.len = key_shared_length(common, str_skip(items[i].key->text, offset));
    return offset + common.len;
}

void index_keys_sort(const struct index_key **keys, size_t count)
{
    struct item *items = xreallocarray(NULL, 2 * count, sizeof *items), *room = items + count;
    VECTOR(struct range) ranges = {0};
    struct range range = {0, count, 0};

    for (size_t i = 0; i < count; i++)
        items[i] = (struct item){(uint64_t)keys[i]->leading[KEY_LEADING_COUNT - 1] ^ UINT64_C(1) << 63, keys[i]};
    for (bool by_text = false;; by_text = true) {
        size_t stop = range.first + range.count;

        sort_items(items + range.first, range.count, room);
        for (size_t first = range.first, end = first; first < stop; first = end) {
            while (end < stop && items[end].word == items[first].word)
                end++;
            if (end - first > 1 && (!by_text || (items[first].word & 0xff) > WORD_TEXT))
                VECTOR_PUSH(ranges, (struct range){first, end - first, by_text ? range.offset + WORD_TEXT : 0});
        }
        if (ranges.count == 0)
            break;
        range = ranges.items[--ranges.count];
        range.offset = common_length(items + range.first, range.count, range.offset);
        for (size_t i = range.first; i < range.first + range.count; i++)
            items[i].word = word_at(items[i].key->text, range.offset);
    }
    for (size_t i = 0; i < count; i++)
        keys[i] = items[i].key;
    free(ranges.items);
    free(items);
}
