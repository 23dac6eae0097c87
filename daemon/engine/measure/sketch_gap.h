/* sketch_gap.h - how far apart two recorded tensors are, by their sketches. Those see the order of the elements. */
#pragma once

#include "engine/model/dump.h"

struct sketch_gap {
    float error;        /* An estimate of |target - golden| / |golden|. Negative if the sketches cannot tell. */
    uint32_t wrong_row; /* The first that is far off, or NO_INDEX. */
    bool has_hashes;    /* They are integers, and `error` is 0 or 1. */
};

/* Of any two values, or NULL. Linear in their rows. */
struct sketch_gap sketch_gap_measure(const struct value *target, const struct value *golden);

bool sketch_gap_is_large(struct sketch_gap gap);
/* Of such a gap: "off by 83%", "row 7 is off". */
void sketch_gap_add_text(struct buffer *out, struct sketch_gap gap);
