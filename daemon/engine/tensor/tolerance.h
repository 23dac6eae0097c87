/* tolerance.h - holds each element to a bound of its own, so that one wrong element in a billion still counts. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/tensor/kernel.h"

/* The target may be off `factor` times the golden element by `least`, plus `roundoff` times the power of two below the
 * smaller of them. With a dtype's roundoff, that is half the gap between its numbers. */
struct tolerance {
    double factor, roundoff, least;
    bool wants_ranges;
};

struct element_counts {
    uint64_t unequal, intolerable;
    struct element_range ranges[2]; /* Of the target and the golden tensor, if tensors_check() was asked for them. */
};

/* Of one or more finite elements. The two arrays may be one. */
struct element_counts tolerance_count_floats(const struct tolerance *tolerance, const float *target,
                                             const float *golden, size_t count);
struct element_counts tolerance_count_doubles(const struct tolerance *tolerance, const double *target,
                                              const double *golden, size_t count);

void element_counts_add(struct element_counts *total, const struct element_counts *part, bool is_first);

/* For any two numbers. Two NaN are equal. */
bool tolerance_allows(const struct tolerance *tolerance, double target, double golden);
