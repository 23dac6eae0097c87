#include "engine/report/visdb_keys.h"

#include <endian.h>
#include <stdlib.h>

#include "engine/report/visdb_record.h"

/* A stored key: the length that its text shares with the previous one and whether its leading numbers
 * follow, those numbers, its order, the step of its rowid, the length of the rest of its text, and that rest. */
enum { KEY_HEAD_MAX = (KEY_LEADING_COUNT + 4) * VARINT_MAX, READ_SIZE = 16 << 10 };

struct key_run {
    struct extent extent;
    size_t key_count;
    struct index_key first, last;
};

struct key_cursor {
    struct index_key key;
    struct extent unread;
    struct buffer text, window;
    size_t at; /* In the window. */
};

void key_sorter_fini(struct key_sorter *sorter)
{
    arena_free(&sorter->texts);
    free(sorter->runs.items);
}

static inline bool key_precedes(const struct index_key *a, const struct index_key *b)
{
    for (size_t i = 0; i < KEY_LEADING_COUNT; i++) {
        if (a->leading[i] != b->leading[i])
            return a->leading[i] < b->leading[i];
    }
    int order = a->text.len | b->text.len ? str_compare(a->text, b->text) : 0;
    if (order)
        return order < 0;
    return a->order != b->order ? a->order < b->order : a->rowid < b->rowid;
}

static int order_runs(const void *a, const void *b)
{
    return key_precedes(&((const struct key_run *)a)->first, &((const struct key_run *)b)->first) ? -1 : 1;
}

/* Rounded down to whole words, which is quicker and costs a few bytes. */
static inline size_t shared_length(struct str a, struct str b)
{
    enum { WORD = sizeof(uint64_t), STRIDE = 4 * WORD };
    size_t length = 0, limit = MIN(a.len, b.len);

    for (uint64_t ours[4], theirs[4]; length + STRIDE <= limit; length += STRIDE) {
        memcpy(ours, a.data + length, STRIDE);
        memcpy(theirs, b.data + length, STRIDE);
        if ((ours[0] ^ theirs[0]) | (ours[1] ^ theirs[1]) | (ours[2] ^ theirs[2]) | (ours[3] ^ theirs[3]))
            break;
    }
    while (length + WORD <= limit && memcmp(a.data + length, b.data + length, WORD) == 0)
        length += WORD;
    return length;
}

enum { WORD_TEXT = 7, INSERTION_MAX = 12 };

struct sort_item {
    uint64_t word;
    const struct index_key *key;
};

struct sort_range {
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

static void sort_items(struct sort_item *items, size_t count, struct sort_item *room)
{
    if (count <= INSERTION_MAX) {
        for (size_t i = 1; i < count; i++) {
            struct sort_item item = items[i];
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
static size_t common_length(const struct sort_item *items, size_t count, size_t offset)
{
    struct str common = str_skip(items[0].key->text, offset);

    for (size_t i = count; --i > 0 && common.len;)
        common.len = shared_length(common, str_skip(items[i].key->text, offset));
    return offset + common.len;
}

/* A stable sort, a word of text at a time. Keys that tie so far form a range, which is sorted in its turn. Time is
 * linear in the size of the texts but for a logarithm: match paths share hundreds of bytes, and each is read once. */
static void sort_keys(const struct index_key **keys, size_t count)
{
    struct sort_item *items = xreallocarray(NULL, 2 * count, sizeof *items), *room = items + count;
    VECTOR(struct sort_range) ranges = {0};
    struct sort_range range = {0, count, 0};

    for (size_t i = 0; i < count; i++)
        items[i] = (struct sort_item){(uint64_t)keys[i]->leading[KEY_LEADING_COUNT - 1] ^ UINT64_C(1) << 63, keys[i]};
    for (bool by_text = false;; by_text = true) {
        size_t stop = range.first + range.count;

        sort_items(items + range.first, range.count, room);
        for (size_t first = range.first, end = first; first < stop; first = end) {
            while (end < stop && items[end].word == items[first].word)
                end++;
            if (end - first > 1 && (!by_text || (items[first].word & 0xff) > WORD_TEXT))
                VECTOR_PUSH(ranges, (struct sort_range){first, end - first, by_text ? range.offset + WORD_TEXT : 0});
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

static uint64_t zigzag(int64_t number)
{
    return (uint64_t)number << 1 ^ (uint64_t)(number >> 63);
}

static int64_t unzigzag(uint64_t number)
{
    return (int64_t)(number >> 1 ^ -(number & 1));
}

static void store_key(struct buffer *out, const struct index_key *key, const struct index_key *previous)
{
    size_t shared = shared_length(previous->text, key->text), rest = key->text.len - shared;
    unsigned char *start = (unsigned char *)buffer_reserve(out, KEY_HEAD_MAX + rest), *at = start;
    bool leads_anew = memcmp(key->leading, previous->leading, sizeof key->leading) != 0;

    at += varint_write(at, shared * 2 + leads_anew);
    for (size_t i = 0; leads_anew && i < KEY_LEADING_COUNT; i++)
        at += varint_write(at, (uint64_t)key->leading[i]);
    at += varint_write(at, (uint64_t)key->order);
    at += varint_write(at, zigzag(key->rowid - previous->rowid));
    at += varint_write(at, rest);
    if (rest)
        memcpy(at, key->text.data + shared, rest);
    out->len += (size_t)(at - start) + rest;
}

static void keep_run(struct key_sorter *sorter, struct key_run run)
{
    pthread_mutex_lock(&sorter->lock);
    run.first.text = arena_str(&sorter->texts, run.first.text);
    run.last.text = arena_str(&sorter->texts, run.last.text);
    VECTOR_PUSH(sorter->runs, run);
    pthread_mutex_unlock(&sorter->lock);
}

void key_sorter_add(struct key_sorter *sorter, const struct index_key **keys, size_t count, struct buffer *work)
{
    static const struct index_key none;
    size_t sorted = 1;

    if (count == 0)
        return;
    while (sorted < count && key_precedes(keys[sorted - 1], keys[sorted]))
        sorted++;
    if (sorted < count)
        sort_keys(keys, count);
    work->len = 0;
    for (size_t i = 0; i < count; i++)
        store_key(work, keys[i], i ? keys[i - 1] : &none);
    keep_run(sorter, (struct key_run){shared_file_append(sorter->scratch, buffer_str(work)), count, *keys[0],
                                      *keys[count - 1]});
}

/* Brings the next `size` bytes into the window, or as many as the run has left. */
static bool cursor_fill(struct key_cursor *cursor, struct shared_file *scratch, size_t size)
{
    struct buffer *window = &cursor->window;
    size_t left = window->len - cursor->at;

    if (left >= size || cursor->unread.size == 0)
        return true;
    size_t count = MIN(cursor->unread.size, MAX(size, READ_SIZE));
    if (left)
        memmove(window->data, window->data + cursor->at, left);
    window->len = left;
    cursor->at = 0;
    if (!shared_file_read(scratch, cursor->unread.offset, buffer_reserve(window, count), count))
        return false;
    window->len += count;
    cursor->unread = (struct extent){cursor->unread.offset + count, cursor->unread.size - count};
    return true;
}

static uint64_t cursor_number(struct key_cursor *cursor)
{
    uint64_t number;

    cursor->at += varint_read((const unsigned char *)cursor->window.data + cursor->at, &number);
    return number;
}

/* False at the end of the run. */
static bool cursor_next(struct key_cursor *cursor, struct shared_file *scratch)
{
    if (!cursor_fill(cursor, scratch, KEY_HEAD_MAX) || cursor->at == cursor->window.len)
        return false;
    uint64_t head = cursor_number(cursor);
    for (size_t i = 0; head % 2 && i < KEY_LEADING_COUNT; i++)
        cursor->key.leading[i] = (int64_t)cursor_number(cursor);
    cursor->key.order = (int64_t)cursor_number(cursor);
    cursor->key.rowid += unzigzag(cursor_number(cursor));
    cursor->text.len = head / 2;
    size_t rest = cursor_number(cursor);
    if (!cursor_fill(cursor, scratch, rest))
        return false;
    buffer_add_bytes(&cursor->text, cursor->window.data + cursor->at, rest);
    cursor->at += rest;
    cursor->key.text = buffer_str(&cursor->text);
    return true;
}

static void cursor_close(struct key_cursor *cursor)
{
    buffer_free(&cursor->text);
    buffer_free(&cursor->window);
    free(cursor);
}

static void sift_up(struct key_cursor **heap, size_t at, struct key_cursor *cursor)
{
    for (; at > 0 && key_precedes(&cursor->key, &heap[(at - 1) / 2]->key); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = cursor;
}

static void sift_down(struct key_cursor **heap, size_t count, struct key_cursor *cursor)
{
    size_t at = 0;

    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && key_precedes(&heap[child + 1]->key, &heap[child]->key);
        if (key_precedes(&cursor->key, &heap[child]->key))
            break;
        heap[at] = heap[child];
    }
    heap[at] = cursor;
}

size_t key_sorter_cut(struct key_sorter *sorter, uint64_t least_size, struct key_span **spans)
{
    const struct key_run *runs = sorter->runs.items;
    const struct index_key *greatest = NULL;
    uint64_t size = 0;
    size_t count = 0;

    *spans = xcalloc(sorter->runs.count + 1, sizeof **spans);
    VECTOR_SORT(sorter->runs, order_runs);
    for (size_t i = 0; i < sorter->runs.count; i++) {
        if (!greatest || (size >= least_size && runs[i].key_count > 1 && key_precedes(greatest, &runs[i].first))) {
            (*spans)[count++].first = i;
            size = 0;
        }
        (*spans)[count - 1].count++;
        size += runs[i].extent.size;
        if (!greatest || key_precedes(greatest, &runs[i].last))
            greatest = &runs[i].last;
    }
    return count;
}

void key_sorter_merge(const struct key_sorter *sorter, struct key_span span,
                      void (*visit)(void *context, const struct index_key *key), void *context)
{
    const struct key_run *runs = sorter->runs.items + span.first;
    size_t count = span.count, next = 0, open = 0;
    struct key_cursor **heap = xcalloc(count, sizeof *heap);

    while (open > 0 || next < count) {
        if (open == 0 || (next < count && key_precedes(&runs[next].first, &heap[0]->key))) {
            struct key_cursor *cursor = xcalloc(1, sizeof *cursor);

            cursor->unread = runs[next++].extent;
            if (cursor_next(cursor, sorter->scratch))
                sift_up(heap, open++, cursor);
            else
                cursor_close(cursor);
            continue;
        }
        struct key_cursor *least = heap[0];
        visit(context, &least->key);
        if (cursor_next(least, sorter->scratch)) {
            sift_down(heap, open, least);
        } else {
            open--;
            sift_down(heap, open, heap[open]);
            cursor_close(least);
        }
    }
    free(heap);
}

void key_sorter_pass(struct key_sorter *sorter, uint64_t shift, struct part *part)
{
    for (size_t i = 0, count = part_count(part, sorter->runs.count); i < count; i++) {
        struct key_run run = part->loading ? (struct key_run){0} : sorter->runs.items[i];

        PART_PLAIN(part, run);
        run.first.text = part_view(part, run.first.text);
        run.last.text = part_view(part, run.last.text);
        run.extent.offset += shift;
        if (part->loading)
            keep_run(sorter, run);
    }
    if (!part->loading) {
        sorter->runs.count = 0;
        arena_reset(&sorter->texts);
    }
}
