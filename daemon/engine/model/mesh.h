/* mesh.h - the axes along which a run is spread over its ranks, and how a tensor lies along one of them. */
#pragma once

#include <stddef.h>

enum axis { AXIS_TENSOR, AXIS_PIPELINE, AXIS_DATA, AXIS_CONTEXT, AXIS_EXPERT, AXIS_COUNT };

struct mesh {
    size_t sizes[AXIS_COUNT];   /* 1 for an axis that the run does not use. */
    size_t strides[AXIS_COUNT]; /* How far apart the numbers of two neighbours along it are. */
};

static inline size_t mesh_coordinate(const struct mesh *mesh, enum axis axis, size_t rank)
{
    return rank / mesh->strides[axis] % mesh->sizes[axis];
}

enum placement_kind {
    PLACEMENT_COPIED, /* Each rank has the whole. So has a lone rank. */
    PLACEMENT_SLICED,
    PLACEMENT_PARTIAL, /* Each rank has one term of a sum. */
    /* The ranks' numbers differ, and nothing has told yet whether they are slices, terms or copies gone wrong. */
    PLACEMENT_UNKNOWN,
};

/* How the ranks along one axis hold a tensor. */
struct placement {
    enum placement_kind kind : 8;
    unsigned dim : 24; /* Along which it is sliced. */
};

/* As a tensor records them: one for each axis of its own mesh, or none. */
struct placements {
    const struct placement *on_axes;
    size_t count;
};
