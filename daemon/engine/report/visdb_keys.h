/* visdb_keys.h - sorts the keys of an index in bounded memory.
 *
 * Workers put sorted runs into a scratch file, where a text takes only what differs from the one
 * before. The merge opens a run when it reaches its first key, and ranks do not overlap, so few are
 * open at a time.
 */
#pragma once

#include <pthread.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "engine/job/part.h"
#include "engine/report/visdb_file.h"

enum { KEY_LEADING_COUNT = 3 };

/* Every index of a vis.db fits this shape, and sorts by these members in turn. Unused ones are zero. */
struct index_key {
    int64_t leading[KEY_LEADING_COUNT];
    struct str text;
    int64_t order, rowid;
};

/* Set `scratch` and `lock`, and zero the rest. */
struct key_sorter {
    struct shared_file *scratch;
    pthread_mutex_t lock; /* Guards the rest until the merge. */
    VECTOR(struct key_run) runs;
    struct arena texts; /* Of their first and last keys. */
};

void key_sorter_fini(struct key_sorter *sorter);

/* Sorts the pointers and stores their keys, using `work` for room. Any thread may call this.
 * The keys are of one graph, and in the order of their rows unless they are sorted already. */
void key_sorter_add(struct key_sorter *sorter, const struct index_key **keys, size_t count, struct buffer *work);

/* Saves the runs and forgets them, or adds saved ones whose bytes now lie `shift` further on in the scratch file. */
void key_sorter_pass(struct key_sorter *sorter, uint64_t shift, struct part *part);

/* Runs whose keys all lie before those of the next span, so that each span can be merged on its own thread. */
struct key_span {
    size_t first, count;
};

/* After the last run is added. Returns the number of spans, which are on the heap. All but the last hold
 * at least `least_size` stored bytes, and all but the first hold two keys. */
size_t key_sorter_cut(struct key_sorter *sorter, uint64_t least_size, struct key_span **spans);

/* Visits the span's keys in order, unless the scratch file fails. */
void key_sorter_merge(const struct key_sorter *sorter, struct key_span span,
                      void (*visit)(void *context, const struct index_key *key), void *context);
