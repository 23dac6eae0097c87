#include "engine/model/shape.h"

#include <inttypes.h>

uint64_t shape_count(struct shape shape)
{
    uint64_t count = shape.is_known;

    for (uint32_t i = 0; i < shape.dims; i++)
        if (__builtin_mul_overflow(count, shape.sizes[i], &count))
            count = UINT64_MAX;
    return count;
}

bool shape_equal(struct shape a, struct shape b)
{
    return a.is_known == b.is_known && a.dims == b.dims &&
           (!a.dims || memcmp(a.sizes, b.sizes, a.dims * sizeof *a.sizes) == 0);
}

void shape_add_text(struct buffer *out, struct shape shape)
{
    buffer_add_char(out, '[');
    for (uint32_t i = 0; i < shape.dims; i++)
        buffer_printf(out, "%s%" PRIu64, i ? ", " : "", shape.sizes[i]);
    buffer_add_char(out, ']');
}
