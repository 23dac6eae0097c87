/* combine.h - one value for each place of an assembled call, by what its run tells alone.
 *
 * Without the other run's shapes, slices cannot be told from copies that have gone wrong. So this serves to show a run,
 * and a verdict goes back to the parts.
 */
#pragma once

#include "engine/assemble/assembly.h"

enum combination {
    COMBINED_NOT,     /* One part stands for all. */
    COMBINED_SLICES,  /* Their statistics are joined. The shape stays that of one slice. */
    COMBINED_REDUCED, /* They are partial sums, and the result of their reduction stands for them. */
};

/* For the call's value at that index. `parts` becomes those that the statistics come from. */
enum combination assembly_combination(const struct assembled_call *call, size_t index, struct split *parts);

/* Gives the calls their combined values. These show any NaN or infinity that a part has, and have no statistics if a
 * part has none. */
void assembly_combine(struct assembly *assembly, struct parallel *parallel);
