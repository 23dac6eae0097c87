/* call_cache.h - knows a whole call by its text, without parsing it. Only the loader uses it.
 *
 * A model repeats its layers and its micro-batches. So nearly every call is an earlier one but for its statistics, and
 * it follows the same calls as that one did. The cache learns from calls that were read leaf by leaf.
 */
#pragma once

#include "engine/formats/msprobe/leaf_cache.h"

/* The values of the call in hand, in the order of its text. */
struct found_values {
    VECTOR(struct value) values;
    /* The tensors whose statistics may be any others, without a change to the rest of their value. */
    VECTOR(struct found_statistics {
        struct str text;
        size_t value;
    }) statistics;
    bool is_shuffled; /* Its keys did not come in the order of enum op_key. */
};

struct call_cache {
    struct guesses *guesses;
    struct recent_statistics *recent;
    struct map outlines;
    struct buffer key;
    uint64_t history; /* The numbers of the latest calls' outlines. */
    size_t hits, misses;
};

void call_cache_init(struct call_cache *cache, struct arena *scratch);
void call_cache_fini(struct call_cache *cache);

/* If the call that was expected starts at `at`, fills the empty `found` but for its statistics' texts, and returns
 * where the call ends. Else NULL. The same text has other values in a call of gradients. */
const char *call_cache_read(struct call_cache *cache, struct syntax *syntax, const char *at, bool of_gradients,
                            struct found_values *found);

/* Follows each read that gave NULL. `found` is what the call's `text` holds, or NULL if it was not made out. */
void call_cache_learn(struct call_cache *cache, struct str text, bool of_gradients, const struct found_values *found);
