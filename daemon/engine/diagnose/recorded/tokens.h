/* tokens.h - the rows at the borders of modules, each with the golden row that is the same token. */
#pragma once

#include "engine/diagnose/recorded/step.h"

/* A border that both runs have: a site's first input, one of its results, or the gradient of one. */
struct border_key {
    struct str text;
    struct border_key *result; /* Of a gradient: the key of the result. Else NULL. */
    uint64_t batches;          /* A hash of the batches in which it occurs. */
    unsigned sides;            /* A bit for each that has it. */
    struct token_family *family;
    uint32_t index; /* In its family. */
};

struct token {
    const struct token_batch *batch; /* NULL for none. */
    uint32_t row;
};

/* The rows of one family's tensors in one pass on one rank. A row is the same token in all of them. */
struct token_batch {
    struct token_family *family;
    struct recorded_rank *rank;
    uint32_t pass, row_count;
    uint64_t shape;                         /* A hash of all sizes but the last. */
    const struct recorded_tensor **tensors; /* By key; NULL for those that it lacks. */
    struct token *partners;                 /* By row. */
    float *costs;                           /* How badly each fits its partner. */
    uint8_t *uses;                          /* An enum row_use for each. */
    uint32_t lost_count; /* Golden rows that no row of the target is. Only a family's first batch has them. */
    bool has_gradients;
    bool is_first; /* Of its pass, so it has the tokens that the pass was given. */
};

struct batch_list {
    struct token_batch **items;
    size_t count, capacity;
    uint64_t row_count;
};

struct token_family {
    struct border_key **keys; /* In the order of the target. The first is no gradient. */
    size_t key_count, key_capacity;
    struct batch_list batches[SIDE_COUNT];
};

enum row_use {
    ROW_USED,
    ROW_UNUSED, /* Its gradient is zero throughout, in both runs, as that of padding is. */
    ROW_LONE,   /* Only this run has it, and no gradient tells whether it matters. */
};

/* One of the target's values at a border. */
struct border {
    struct border_key *key;
    struct recorded_rank *rank;
    uint32_t call;
    const struct value *value;
    uint64_t shape;
    struct token_batch *batch;
    struct border *next; /* Of the same tensor. */
};

/* Gives the rows of all the families in the map their partners. */
void tokens_match(struct recorded_step *step, const struct map *all);

/* The golden batch that has the partner of its first row, or NULL. Tells whether that has all rows in order. */
const struct token_batch *batch_find_partner(const struct token_batch *batch, bool *is_in_order);

/* By how much the target's backward pass is larger. The step's own scale must still be 1. */
double gradient_scale_find(const struct recorded_step *step, struct border *const *borders, size_t count);

/* Errors relative to the target's rows. A row without a partner is off by its own size. */
struct row_errors {
    float error, peak;                 /* Of all rows, and of the worst beside a typical one. */
    float trimmed_error, trimmed_peak; /* Without the worst few. */
    float golden_error;                /* Of all rows, relative to the golden ones. */
    double factor;                     /* If the target is the golden tensor times a constant, that; or 0. */
    uint32_t count, worst;             /* Rows that were compared, and the worst of them. */
    bool is_nonfinite, is_nonfinite_in_both;
};

/* Leaves out the `trimmed_share` of the rows that are furthest off. `by_row` may be NULL; it gets a negative number for
 * a row that does not count. */
struct row_errors border_measure(const struct recorded_step *step, const struct border *border, float trimmed_share,
                                 float *by_row);

/* The golden row that is nearest to that row of the border, if it is near at all. It looks at every one. */
struct token border_find_row(const struct recorded_step *step, const struct border *border, uint32_t row);
