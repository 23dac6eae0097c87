/* glimpse.h - what the first calls of a rank's dump tell of its place in the run. Only the start of the file is read.
 */
#pragma once

#include "engine/model/dump.h"

enum { GLIMPSED_WEIGHTS = 16 };

/* Enough of a tensor to know it again. */
struct tensor_mark {
    uint64_t count, shape; /* The second is a hash. */
    double stats[STAT_COUNT];
};

/* All zeros if the dump is bad, which whoever loads it reports. */
struct glimpse {
    uint64_t first_module;    /* A hash of its path without wrappers. 0 if there are no modules. */
    struct tensor_mark input; /* That module's first tensor. */
    struct tensor_mark output;
    bool takes_integers;
    struct tensor_mark weights[GLIMPSED_WEIGHTS]; /* The first matrices, but for those of experts. */
    size_t weight_count;
    struct tensor_mark expert; /* The first matrix of one. */
    bool has_sends;            /* Or receives. */
    bool has_shards;           /* A weight records that it is a slice. */
    bool may_be_sliced;        /* So says the class of a module. */
    bool is_lone_process;      /* Its folder's number is no rank. */
    int64_t highest_peer;      /* In a collective of the forward pass. */
};

struct glimpse glimpse_take(const char *dump_path);

bool marks_agree(const struct tensor_mark *a, const struct tensor_mark *b);
/* Whether two ranks hold the same part of the model. A fault may have changed one weight. */
bool glimpses_share_weights(const struct glimpse *a, const struct glimpse *b);
/* Whether their first input and their weights have the same shapes. */
bool glimpses_fit(const struct glimpse *a, const struct glimpse *b);
/* Whether their first inputs differ by more than that many tensor-parallel ranks can slice a tensor of floats. */
bool glimpses_differ_in_batch(const struct glimpse *a, size_t a_slices, const struct glimpse *b, size_t b_slices);
/* How far apart the elements of their weights are, relative to their size. Infinite if none have one shape. */
double glimpses_distance(const struct glimpse *a, const struct glimpse *b);
