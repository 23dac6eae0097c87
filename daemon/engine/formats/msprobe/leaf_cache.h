/* leaf_cache.h - knows a leaf by its text, without parsing it. Only the loader uses it.
 *
 * A tensor is dumped by each API and module that it passes, so two leaves in three repeat a recent one to the byte.
 * Nearly all others repeat one but for their four statistics. The cache learns both from leaves that were read in full.
 */
#pragma once

#include "base/map.h"
#include "engine/formats/json/pyjson_syntax.h"
#include "engine/formats/msprobe/leaf.h"

/* Longer leaves are not kept. That also bounds their nesting, to half as many levels. */
enum { CACHED_LEAF_SIZE_MAX = 448 };

struct leaf_cache {
    struct recent_leaf *recent;
    struct map forms_by_outline;
};

void leaf_cache_init(struct leaf_cache *cache, struct arena *scratch);

/* If a known leaf starts at `at`, fills `value` but for its place, and returns where the leaf ends. Else NULL.
 * `statistics` is empty, and becomes the part of the text that could hold any other four, if there is one. */
const char *leaf_cache_read(struct leaf_cache *cache, struct syntax *syntax, const char *at, struct value *value,
                            struct str *statistics);

/* `text`, which lies in the syntax's, was parsed as `json` and gave `value`. `statistics` is as above. */
void leaf_cache_learn(struct leaf_cache *cache, struct syntax *syntax, struct str text, const struct pyval *json,
                      const struct value *value, struct str *statistics);

/* Reads four statistics that follow each other as the dumper writes them, and tells where their names stand. Returns
 * where they end, or NULL if there are none such, or one needs memory of its own. */
const char *leaf_read_statistics(struct syntax *syntax, const char *at, const char *keys[STAT_COUNT],
                                 struct value *value);
