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
#include "engine/report/visdb_file.h"

enum { KEY_LEADING_COUNT = 3 };

/* Every index of a vis.db fits this shape, and sorts by these members in turn. Unused ones are zero. */
struct index_key {
    int64_t leading[KEY_LEADING_COUNT];
    struct str text;
    int64_t order, rowid;
};

struct key_sorter {
    struct shared_file *scratch;
    pthread_mutex_t lock; /* Guards `runs` until the merge. */
    VECTOR(struct key_run) runs;
};

void key_sorter_init(struct key_sorter *sorter, struct shared_file *scratch);
void key_sorter_fini(struct key_sorter *sorter);

/* Sorts the pointers and stores their keys, using `work` for room. Any thread may call this. */
void key_sorter_add(struct key_sorter *sorter, const struct index_key **keys, size_t count, struct buffer *work);

/* Visits all keys in order, unless the scratch file fails. */
void key_sorter_merge(struct key_sorter *sorter, void (*visit)(void *context, const struct index_key *key),
                      void *context);
