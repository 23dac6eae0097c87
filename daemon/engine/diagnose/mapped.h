/* mapped.h - compare's mappings, as hints for align.h. */
#pragma once

#include "engine/compare/row_mapping.h"
#include "engine/diagnose/align.h"

/* The hints live in `arena`. */
bool hints_from_mapping(struct align_hints *hints, struct arena *arena, struct row_mapping *mapping,
                        struct job_env *env, const struct dump *target, const struct dump *golden, struct error *err);
