/* fold_values.h - joins the values of the parts of one folded call, as the parts arrive. */
#pragma once

#include "engine/model/tree.h"

/* A call before it was folded. */
struct unfolded_call {
    size_t copy;    /* Which data-parallel rank made it. */
    uint32_t index; /* In that rank's dump. */
    struct str label;
};

struct folded_value {
    const struct unfolded_call *of_max,
        *of_min; /* The parts with its extremes, where NULL is the first. Both name one that stands for the rest. */
    /* Of a weight's gradient: the Norms of all other copies, added up. Of a single number: the mean of all parts but
     * the one that is furthest out, over the mean of all. */
    float rest;
    bool is_copy;    /* There are several parts, and all have the same tensor. */
    bool is_ragged;  /* The parts differ in size. */
    bool is_partial; /* A term of a sum over the parts, or not of one kind in all. Its statistics are one part's. */
};

struct value_sums {
    const struct call *first;
    struct value *values; /* Start as the first part's. These two outlast the fold. */
    struct folded_value *folded;
    struct value_sum *sums;
    uint32_t part_count;
    bool is_incomplete; /* Some parts of it have gone elsewhere. */
    const char *oddity; /* The first thing in which the parts differ and should not, as a clause; or NULL. */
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
