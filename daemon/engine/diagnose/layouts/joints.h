/* joints.h - turns a trace of two models' first slices into one of their whole tensors. */
#pragma once

#include "engine/diagnose/layouts/joint.h"

/* All zeros is an empty one. */
struct joints {
    struct joint *items; /* For each value pair. */
    bool has_tied_weights;
    size_t unread_count; /* Tensors whose files failed, so that statistics stand for them. */
    struct error first_unread;
    struct arena *arenas; /* For each worker. They hold the trace's new values. */
    size_t arena_count;
};

void joints_make(struct joints *joints, struct trace *trace, const struct model *target, const struct model *golden,
                 const struct meter *meter);
void joints_fini(struct joints *joints);
