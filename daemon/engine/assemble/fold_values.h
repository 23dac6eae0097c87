/* fold_values.h - joins the values of the parts of one folded call, as the parts arrive. For fold.c. */
#pragma once

#include "engine/assemble/fold.h"

struct value_sums {
    const struct call *first;
    struct value *values; /* Start as the first part's. These two outlast the fold. */
    struct folded_value *folded;
    struct value_sum *sums;
    uint32_t part_count;
    bool is_incomplete; /* Some parts of it have gone elsewhere. */
};

void value_sums_init(struct value_sums *sums, struct arena *arena, struct arena *scratch, const struct call *first);
/* Keeps nothing of `node` or `part` but what it copies into the arena. */
void value_sums_add(struct value_sums *sums, struct arena *arena, const struct node *node,
                    const struct unfolded_call *part);

/* Most values of one form get the same new one. */
struct form_cache {
    struct arena *arena;
    const struct form **latest; /* By the index of the old form. */
    bool flattens;
};

/* `forward` is that of a backward call's forward call, or NULL. */
const struct value *value_sums_finish(struct value_sums *sums, const struct value_sums *forward,
                                      struct form_cache *forms);
