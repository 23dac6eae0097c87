/* layout.h - how a run was split over its ranks, as the user states it. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "engine/model/mesh.h"

enum { LAYOUT_RANKS_MAX = 1 << 20, LAYOUT_CHUNKS_MAX = 256 };

enum layout_size { LAYOUT_RANK_SIZE, LAYOUT_TP, LAYOUT_PP, LAYOUT_VPP, LAYOUT_SIZE_COUNT };

/* The flags as they were given, each with the target's value and then the golden run's. All zeros is none. */
struct layout_flags {
    struct {
        const int64_t *values;
        size_t count;
    } sizes[LAYOUT_SIZE_COUNT];
    char *const *orders;
    size_t order_count;
};

/* The ranks of a replica differ along the first axes only. */
#define GROUPED_AXIS_COUNT AXIS_DATA

struct layout {
    const char *side; /* For messages: "target" or "golden run". */
    size_t rank_count, chunk_count;
    struct mesh mesh;
};

static inline bool layout_flags_given(const struct layout_flags *flags)
{
    return flags->sizes[LAYOUT_RANK_SIZE].count > 0;
}

/* Fills `side_count` layouts, which is 1 or 2; each flag has that many values, or none. Errors name the side and the
 * flag. */
bool layouts_resolve(const struct layout_flags *flags, size_t side_count, struct layout *layouts, struct error *err);
