/* shape.h - the sizes of a tensor's dimensions. */
#pragma once

#include "base/buffer.h"

/* It does not own its sizes. */
struct shape {
    const uint64_t *sizes;
    uint32_t dims;
    bool is_known; /* Otherwise it has no dimensions either. */
};

/* The product of the sizes, saturating. 0 if it is not known. */
uint64_t shape_count(struct shape shape);

bool shape_equal(struct shape a, struct shape b);

/* "[2, 3]". */
void shape_add_text(struct buffer *out, struct shape shape);
