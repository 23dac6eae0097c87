#include "engine/report/visdb_keys.h"

#include <stdlib.h>

#include "engine/report/visdb_record.h"

/* A stored key: the length that its text shares with the previous one and whether its leading numbers
 * follow, those numbers, its order, the step of its rowid, the length of the rest of its text, and that rest. */
enum { KEY_HEAD_MAX = (KEY_LEADING_COUNT + 4) * VARINT_MAX, READ_SIZE = 16 << 10 };

struct key_run {
    struct extent extent;
    size_t key_count;
    struct index_key first, last; /* Their texts are on the heap. */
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

static void forget_runs(struct key_sorter *sorter)
{
    for (size_t i = 0; i < sorter->runs.count; i++) {
        free((char *)sorter->runs.items[i].first.text.data);
        free((char *)sorter->runs.items[i].last.text.data);
    }
    sorter->runs.count = 0;
}

void key_sorter_fini(struct key_sorter *sorter)
{
    forget_runs(sorter);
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

static int order_runs(const void *a, const void *b)
{
    return key_precedes(&((const struct key_run *)a)->first, &((const struct key_run *)b)->first) ? -1 : 1;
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
    size_t shared = key_shared_length(previous->text, key->text), rest = key->text.len - shared;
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

static struct index_key copy_key(const struct index_key *key)
{
    struct index_key copy = *key;

    copy.text.data = key->text.len ? memcpy(xmalloc(key->text.len), key->text.data, key->text.len) : NULL;
    return copy;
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
        index_keys_sort(keys, count);
    work->len = 0;
    for (size_t i = 0; i < count; i++)
        store_key(work, keys[i], i ? keys[i - 1] : &none);

    struct key_run run = {shared_file_append(sorter->scratch, buffer_str(work)), count, copy_key(keys[0]),
                          copy_key(keys[count - 1])};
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

size_t key_sorter_cut(struct key_sorter *sorter, uint64_t least_size, struct key_span **spans)
{
    const struct key_run *runs = sorter->runs.items;
    const struct index_key *greatest = NULL;
    uint64_t size = 0;
    size_t count = 0, keys = 0;

    *spans = xcalloc(sorter->runs.count + 1, sizeof **spans);
    VECTOR_SORT(sorter->runs, order_runs);
    for (size_t i = 0; i < sorter->runs.count; i++) {
        if (!greatest || (size >= least_size && keys > 1 && key_precedes(greatest, &runs[i].first))) {
            (*spans)[count++].first = i;
            size = keys = 0;
        }
        (*spans)[count - 1].count++;
        size += runs[i].extent.size;
        keys += runs[i].key_count;
        if (!greatest || key_precedes(greatest, &runs[i].last))
            greatest = &runs[i].last;
    }
    return count;
}

void key_sorter_merge(const struct key_sorter *sorter, struct key_span span,
                      void (*visit)(void *context, const struct index_key *key, bool is_last), void *context)
{
    const struct key_run *runs = sorter->runs.items + span.first;
    size_t count = span.count, next = 0, open = 0;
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
        visit(context, &least->key,
              open == 1 && next == count && least->at == least->window.len && !least->unread.size);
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
        if (part->loading) {
            run.extent.offset += shift;
            run.first = copy_key(&run.first);
            run.last = copy_key(&run.last);
            VECTOR_PUSH(sorter->runs, run);
        }
    }
    if (!part->loading)
        forget_runs(sorter);
}
