/* match.h - which golden row each target row meets. All of it is linear in the number of rows. */
#pragma once

#include "engine/compare/rows.h"

struct match {
    const struct row *golden; /* NULL when unmatched. */
    bool dtype_refused;       /* There was one, but of an unlike dtype. */
};

/* Each returns one match for each target row. */

/* Equal keys. When a key repeats, the n-th meets the n-th. */
struct match *match_exactly(struct arena *arena, const struct rows *target, const struct rows *golden);

/* Equal keys in the same order on both sides, passing over the rows that lie between. */
struct match *match_in_order(struct arena *arena, const struct rows *target, const struct rows *golden);

/* Undoes the matches between dtypes that msprobe does not compare. */
void match_refuse_dtypes(struct match *matches, const struct rows *target, bool crosses_frameworks);

/* The number of golden rows that no target row meets. */
size_t match_count_golden_only(struct arena *arena, const struct match *matches, const struct rows *target,
                               const struct rows *golden);
