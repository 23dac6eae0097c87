/* joined.h - the values that --consistent_check makes up for its lines. */
#pragma once

#include "engine/compare/rows.h"

/* One row for several that the other side has fused, such as q, k and v. It has the op of the first, and its
 * form lists the parts. All its numeric statistics are floats, also when there is only one part. */
struct row rows_join(struct arena *arena, const struct row *const *parts, size_t count, struct str name_separator);

/* The target of a line that only the golden run has. Every cell of it is N/A. */
extern const struct value absent_target;
