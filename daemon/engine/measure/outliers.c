#include "engine/measure/outliers.h"

#include <inttypes.h>
#include <math.h>

void outliers_add(struct outliers *outliers, double target, double golden)
{
    double gap = isnan(target - golden) ? INFINITY : fabs(target - golden);

    for (unsigned d = 0; d < outliers->shape.dims; d++) {
        outliers->low[d] = outliers->count ? MIN(outliers->low[d], outliers->at[d]) : outliers->at[d];
        outliers->high[d] = MAX(outliers->high[d], outliers->at[d]);
    }
    outliers->count++;
    outliers->zeros += target == 0;
    if (gap > outliers->worst_gap) {
        memcpy(outliers->worst, outliers->at, sizeof outliers->at);
        outliers->worst_gap = gap;
        outliers->worst_target = target;
        outliers->worst_golden = golden;
    }
}

void outliers_add_text(struct buffer *out, const struct outliers *outliers)
{
    const struct shape *shape = &outliers->shape;
    bool is_confined = false, are_many = outliers->count > 1;

    for (unsigned d = 0; d < shape->dims; d++) {
        uint64_t span = outliers->high[d] - outliers->low[d] + 1, size = shape->sizes[d];

        is_confined |= 4 * span <= 3 * size || (outliers->count > 8 * size && span < size);
    }
    buffer_printf(out, "%" PRIu64 " of %" PRIu64 " elements %s wrong", outliers->count, shape_count(*shape),
                  are_many ? "are" : "is");
    for (unsigned d = 0; is_confined && are_many && d < shape->dims; d++) {
        buffer_add(out, d ? STR(", ") : STR(", all within ["));
        if (outliers->high[d] - outliers->low[d] + 1 == shape->sizes[d])
            buffer_add_char(out, ':');
        else if (outliers->low[d] == outliers->high[d])
            buffer_printf(out, "%" PRIu64, outliers->low[d]);
        else
            buffer_printf(out, "%" PRIu64 ":%" PRIu64, outliers->low[d], outliers->high[d] + 1);
        buffer_add(out, d + 1 == shape->dims ? STR("]") : STR(""));
    }
    buffer_add(out, are_many && outliers->zeros == outliers->count ? STR(", and all are zero") : STR(""));
    buffer_add(out, are_many ? STR("; the worst is ") : STR(": "));
    shape_add_text(out, (struct shape){outliers->worst, shape->dims, true});
    int digits = outliers->worst_gap < 1e-5 * fabs(outliers->worst_golden) ? 10 : 6;
    buffer_printf(out, ", %.*g against %.*g", digits, outliers->worst_target, digits, outliers->worst_golden);
}
