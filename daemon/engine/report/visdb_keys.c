#include "engine/report/visdb_keys.h"

#include <stdlib.h>

#include "engine/report/visdb_record.h"

/* A stored key: its numbers, the length that its text shares with the previous one, the length of
 * the rest, and the rest. */
enum { KEY_HEAD_MAX = (KEY_LEADING_COUNT + 4) * VARINT_MAX, READ_SIZE = 16 << 10 };

struct key_run {
    struct extent extent;
    struct index_key first; /* Its text is on the heap. */
};

struct cursor {
    struct index_key key;
    struct extent unread;
    struct buffer text, window;
    size_t at; /* In the window. */
};

void key_sorter_init(struct key_sorter *sorter, struct shared_file *scratch)
{
    *sorter = (struct key_sorter){.scratch = scratch};
    pthread_mutex_init(&sorter->lock, NULL);
}

void key_sorter_fini(struct key_sorter *sorter)
{
    for (size_t i = 0; i < sorter->runs.count; i++)
        free((char *)sorter->runs.items[i].first.text.data);
    free(sorter->runs.items);
    pthread_mutex_destroy(&sorter->lock);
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

/* No two keys are equal, since each has its own rowid. */
static int order_keys(const void *a, const void *b)
{
    return key_precedes(*(const struct index_key *const *)a, *(const struct index_key *const *)b) ? -1 : 1;
}

static int order_runs(const void *a, const void *b)
{
    return key_precedes(&((const struct key_run *)a)->first, &((const struct key_run *)b)->first) ? -1 : 1;
}

/* Rounded down to whole words, which is quicker and costs a few bytes. */
static size_t shared_length(struct str a, struct str b)
{
    size_t length = 0, limit = MIN(a.len, b.len);

    while (length + sizeof(uint64_t) <= limit && memcmp(a.data + length, b.data + length, sizeof(uint64_t)) == 0)
        length += sizeof(uint64_t);
    return length;
}

static void store_key(struct buffer *out, const struct index_key *key, struct str previous)
{
    size_t shared = shared_length(previous, key->text);

    for (size_t i = 0; i < KEY_LEADING_COUNT; i++)
        buffer_add_varint(out, (uint64_t)key->leading[i]);
    buffer_add_varint(out, (uint64_t)key->order);
    buffer_add_varint(out, (uint64_t)key->rowid);
    buffer_add_varint(out, shared);
    buffer_add_varint(out, key->text.len - shared);
    buffer_add(out, str_skip(key->text, shared));
}

void key_sorter_add(struct key_sorter *sorter, const struct index_key **keys, size_t count, struct buffer *work)
{
    size_t sorted = 1;

    if (count == 0)
        return;
    while (sorted < count && key_precedes(keys[sorted - 1], keys[sorted]))
        sorted++;
    if (sorted < count)
        qsort(keys, count, sizeof *keys, order_keys);
    work->len = 0;
    for (size_t i = 0; i < count; i++)
        store_key(work, keys[i], i ? keys[i - 1]->text : (struct str){0});

    struct key_run run = {shared_file_append(sorter->scratch, buffer_str(work)), *keys[0]};
    struct str text = run.first.text;
    run.first.text.data = text.len ? memcpy(xmalloc(text.len), text.data, text.len) : NULL;
    pthread_mutex_lock(&sorter->lock);
    VECTOR_PUSH(sorter->runs, run);
    pthread_mutex_unlock(&sorter->lock);
}

/* Brings the next `size` bytes into the window, or as many as the run has left. */
static bool cursor_fill(struct cursor *cursor, struct shared_file *scratch, size_t size)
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

static uint64_t cursor_number(struct cursor *cursor)
{
    uint64_t number;

    cursor->at += varint_read((const unsigned char *)cursor->window.data + cursor->at, &number);
    return number;
}

/* False at the end of the run. */
static bool cursor_next(struct cursor *cursor, struct shared_file *scratch)
{
    if (!cursor_fill(cursor, scratch, KEY_HEAD_MAX) || cursor->at == cursor->window.len)
        return false;
    for (size_t i = 0; i < KEY_LEADING_COUNT; i++)
        cursor->key.leading[i] = (int64_t)cursor_number(cursor);
    cursor->key.order = (int64_t)cursor_number(cursor);
    cursor->key.rowid = (int64_t)cursor_number(cursor);
    cursor->text.len = cursor_number(cursor);
    size_t rest = cursor_number(cursor);
    if (!cursor_fill(cursor, scratch, rest))
        return false;
    buffer_add_bytes(&cursor->text, cursor->window.data + cursor->at, rest);
    cursor->at += rest;
    cursor->key.text = buffer_str(&cursor->text);
    return true;
}

static void cursor_close(struct cursor *cursor)
{
    buffer_free(&cursor->text);
    buffer_free(&cursor->window);
    free(cursor);
}

static void sift_up(struct cursor **heap, size_t at, struct cursor *cursor)
{
    for (; at > 0 && key_precedes(&cursor->key, &heap[(at - 1) / 2]->key); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = cursor;
}

static void sift_down(struct cursor **heap, size_t count, struct cursor *cursor)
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

void key_sorter_merge(struct key_sorter *sorter, void (*visit)(void *context, const struct index_key *key),
                      void *context)
{
    const struct key_run *runs = sorter->runs.items;
    size_t count = sorter->runs.count, next = 0, open = 0;

    if (count == 0)
        return;
    qsort(sorter->runs.items, count, sizeof *runs, order_runs);
    struct cursor **heap = xcalloc(count, sizeof *heap);
    while (open > 0 || next < count) {
        if (open == 0 || (next < count && key_precedes(&runs[next].first, &heap[0]->key))) {
            struct cursor *cursor = xcalloc(1, sizeof *cursor);

            cursor->unread = runs[next++].extent;
            if (cursor_next(cursor, sorter->scratch))
                sift_up(heap, open++, cursor);
            else
                cursor_close(cursor);
            continue;
        }
        struct cursor *least = heap[0];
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
