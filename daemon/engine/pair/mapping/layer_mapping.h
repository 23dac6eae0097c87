/* layer_mapping.h - pairs ops by their place in the module tree (-lm), for tables and graphs. */
#pragma once

#include "engine/job/env.h"
#include "engine/job/part.h"
#include "engine/model/tree.h"

/* The rules of one file. Every unit of a job shares them, from any thread. */
struct layer_mapping;

/* A NULL or empty path gives a mapping without rules. */
struct layer_mapping *layer_mapping_load(struct arena *arena, const char *path, struct error *err);

/* For each op of the target, by its index, the golden op that it meets or NULL. Returns NULL when a
 * side lacks the stacks or parents that it takes, so that names must match as they are. */
const struct call **layer_mapping_pair(struct layer_mapping *mapping, struct arena *arena, const struct tree *target,
                                       const struct tree *golden);

/* Once all units are paired: a warning for each rule that none of them used. */
void layer_mapping_warn_unused(const struct layer_mapping *mapping, struct job_env *env);
/* Saves or loads which rules were used. */
void layer_mapping_pass(struct layer_mapping *mapping, struct part *part);
