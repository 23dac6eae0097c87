/* outliers.h - where the wrong elements of a tensor lie, in a sentence. */
#pragma once

#include "engine/tensor/tensor.h"

/* Zero it, and set the shape. */
struct outliers {
    struct shape shape;
    uint64_t at[TENSOR_DIMS_MAX]; /* The caller's to set, before each element that it adds. */
    uint64_t count, zeros;
    uint64_t low[TENSOR_DIMS_MAX], high[TENSOR_DIMS_MAX], worst[TENSOR_DIMS_MAX];
    double worst_gap, worst_target, worst_golden;
};

void outliers_add(struct outliers *outliers, double target, double golden);

/* "2 of 64 elements are wrong, all within [3, :]; the worst is [3, 1], 0.5 against 0.25". There is at least one. */
void outliers_add_text(struct buffer *out, const struct outliers *outliers);
