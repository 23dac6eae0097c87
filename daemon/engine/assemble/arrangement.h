/* arrangement.h - where the slices of a fused tensor belong in the whole.
 *
 * A rank's slice of a gate/up weight is some rows of the gate and some of the up projection, so the whole is not the
 * slices end to end. No dump records that, and the elements have to tell.
 */
#pragma once

#include "base/buffer.h"

/* Each slice is `count` sections. The whole has the first section of every rank, then the second, and so on. */
struct arrangement {
    uint64_t count;
    uint64_t
        lead; /* The first section is this many times as long as each other one: queries, before keys and values. */
};

#define ARRANGEMENT_PLAIN ((struct arrangement){1, 1})

struct span {
    uint64_t first, count;
};

/* A section's place in a slice of this length. */
struct span arrangement_section(struct arrangement arrangement, uint64_t length, uint64_t section);

/* A few lines through a tensor along its sliced dimension, with the equal slices end to end. */
struct sample {
    const double *rows; /* `width` numbers for each index. */
    size_t slices;      /* 1 for a side that has the whole. */
};

/* The arrangement under which the two agree best; the plain one unless another is clearly better. */
struct arrangement arrangement_find(struct sample target, struct sample golden, uint64_t length, size_t width);

/* The mean of |t - g| / (|t| + |g|) where either is not zero, which no outlier sways. NaN if there is no such place. */
double elements_discord(const double *target, const double *golden, size_t count);
