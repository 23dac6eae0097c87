/* paired.h - what the pairing by content has found for each tensor of two checkpoints. */
#pragma once

#include "engine/pair/content/link.h"

/* The lines of a tensor that none of its links holds. */
struct spare_lines {
    struct line_cut cut;
    uint64_t first, count;
    bool are_last;
    bool are_blank; /* Zeros, or at the end copies of the last line. */
    bool are_finite;
};

struct paired_tensor {
    const struct saved_tensor *tensor;
    struct tensor_link *links;      /* The first of them, or NULL. */
    struct paired_tensor *namesake; /* On the other side, by name or by mapping; or NULL. */
    struct paired_tensor *twin;     /* An equal tensor on the same side, whose links stand for this one's too. */
    struct paired_tensor *original; /* The first rank's copy of it, if it is a later one. */
    struct spare_lines spare;
    bool is_set_aside; /* It is state of training, and the other side has none. */
    bool is_zero_bias; /* Only the target has it, and it adds nothing. */

    /* The search's own. */
    uint64_t score; /* Of a target tensor: its elements that are right. Of a golden one: those that are used. */
    bool is_settled;
    bool is_named_by_tail;
};

struct content_pairing {
    struct paired_tensor *tensors[SIDE_COUNT]; /* By call. */
    size_t counts[SIDE_COUNT];
    struct link_meter meter;
    enum dtype widened_from[SIDE_COUNT]; /* That side's activations, before they were saved. Or DTYPE_UNKNOWN. */
};

#define EACH_TENSOR(paired, content, side) \
    for (struct paired_tensor * (paired) = (content)->tensors[side]; \
         (paired) < (content)->tensors[side] + (content)->counts[side]; (paired)++)

static inline struct paired_tensor *link_end(const struct content_pairing *content, const struct tensor_link *link,
                                             enum side side)
{
    return &content->tensors[side][link->tensors[side] - content->tensors[side]->tensor];
}

struct content_options {
    const struct meter *meter;
    bool wants_ranges;
    struct block_progress progress; /* Its function may be NULL. */
};
