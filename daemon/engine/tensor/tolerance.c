#include "engine/tensor/tolerance.h"

#include <math.h>

#include "base/macros.h"

/* Written so that the loops vectorise. */
#define DEFINE_COUNT(name, real, absolute) \
    struct element_counts name(const struct tolerance *tolerance, const real *target, const real *golden, \
                               size_t count) \
    { \
        real factor = (real)tolerance->factor, roundoff = (real)tolerance->roundoff, least = (real)tolerance->least; \
        size_t compared = target == golden && factor == 1 ? 0 : count; \
        uint32_t unequal = 0, intolerable = 0; \
        for (size_t i = 0; i < compared; i++) { \
            real ours = target[i], theirs = golden[i] * factor, gap = absolute(ours - theirs); \
            unequal += gap != 0; \
            intolerable += gap > MIN(real##_binade(ours), real##_binade(theirs)) * roundoff + least; \
        } \
        return (struct element_counts){unequal, .intolerable = intolerable}; \
    }

DEFINE_COUNT(tolerance_count_floats, float, fabsf)
DEFINE_COUNT(tolerance_count_doubles, double, fabs)

void element_counts_add(struct element_counts *total, const struct element_counts *part, bool is_first)
{
    total->unequal += part->unequal;
    total->intolerable += part->intolerable;
    for (size_t side = 0; side < ARRAY_LEN(total->ranges); side++) {
        struct element_range *range = &total->ranges[side], more = part->ranges[side];

        *range = is_first ? more
                          : (struct element_range){MAX(range->max, more.max), MIN(range->min, more.min),
                                                   range->sum + more.sum};
    }
}

bool tolerance_allows(const struct tolerance *tolerance, double target, double golden)
{
    if (!isfinite(target) || !isfinite(golden))
        return target == golden || (isnan(target) && isnan(golden));
    return !tolerance_count_doubles(tolerance, &target, &golden, 1).intolerable;
}
