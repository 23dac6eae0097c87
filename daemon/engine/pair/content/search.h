/* search.h - what the steps of pairing by content share. */
#pragma once

#include "base/alloc.h"
#include "base/first_error.h"
#include "engine/pair/content/paired.h"

struct content_search {
    struct content_pairing *content;
    const struct content_options *options;
    double target_count;                   /* Of elements. */
    VECTOR(struct paired_tensor *) wanted; /* The target tensors of this step. */
    struct first_error failures;
};

/* Runs on any worker. */
typedef bool search_task(struct content_search *search, void *context, size_t index, struct error *err);
bool search_each(struct content_search *search, size_t count, search_task *task, void *context);

static inline bool takes_part(const struct paired_tensor *paired)
{
    return paired->tensor->stored.count && !paired->twin && !paired->is_set_aside;
}

/* Measures the links, and makes them the tensor's if they explain more of it than those it has, or if they bind.
 * `misplaced` counts the elements that were found in no regular order. */
bool search_offer(struct content_search *search, struct paired_tensor *target, struct tensor_link *links, size_t count,
                  uint64_t misplaced, struct error *err);
/* The same for all of a golden tensor, as it is or transposed. */
bool search_offer_whole(struct content_search *search, struct paired_tensor *target, struct tensor_link link,
                        struct error *err);
bool search_find_spare(const struct content_search *search, struct paired_tensor *paired, enum side side,
                       struct error *err);

/* What elements are looked up by. Rounded to a dtype, they survive a conversion to it. Their signs, which DTYPE_UNKNOWN
 * stands for, also survive a factor. */
struct content_key {
    uint64_t hash; /* 0 for none. */
    uint32_t set, line;
};

typedef VECTOR(struct content_key) key_index;

/* Changes the numbers. `is_constant` tells that they say little about where they are from. */
uint64_t key_hash(enum dtype kind, const struct saved_tensor *tensor, uint64_t length, double *numbers, size_t count,
                  bool *is_constant);
/* Drops those without a hash too. */
void keys_sort(key_index *index);
/* The position of the first that is not below the key. */
size_t keys_find(const key_index *index, struct content_key key);

/* Up to SAMPLE_MAX elements from a tensor's middle: the first row of an embedding is often zeros. */
enum { SAMPLE_MAX = 1024 };
bool search_read_sample(const struct content_search *search, const struct saved_tensor *saved, double *numbers,
                        size_t *count, struct error *err);

/* Sets the noise that activations may have. */
bool search_set_noise(struct content_search *search);

/* Each of these offers links to the wanted tensors. */
bool search_wholes(struct content_search *search, enum dtype kind);
bool search_activations(struct content_search *search);
/* Large matrices are mostly fused and split in whole blocks of rows, and a read for each row costs as much as the
 * comparison. So this looks up only the first row of each block. */
bool search_row_blocks(struct content_search *search, enum dtype kind);
bool search_lines(struct content_search *search, enum dtype kind);
bool search_follow_weights(struct content_search *search);

/* Gives a twin to the golden tensors that nothing uses, where a used one is equal. */
bool search_golden_twins(struct content_search *search);
