/* align.h - makes a trace from two dumps: modules pair by name, and APIs by their order inside a module. */
#pragma once

#include "engine/diagnose/trace.h"
#include "engine/model/tree.h"

struct aligned_side {
    const struct dump *dump; /* NULL for the golden side of a run on its own. */
    struct tree *tree;
};

/* What mappings say. It takes the place of names. */
struct align_hints {
    const struct call **ops;     /* For each op of the target, its partner or NULL. */
    const struct value **values; /* The same for each value, counted through the whole dump. */
};

/* Whether both have the same ops in the same order. The golden side then needs no tree. */
bool dumps_line_up(const struct dump *target, const struct dump *golden);

/* Errors come from statistics; measure.h refines them. `hints` may be NULL. */
struct trace trace_align(struct arena *arena, struct aligned_side target, struct aligned_side golden,
                         const struct align_hints *hints);
