/* layer_mapping.h - pairs ops by their place in the module tree (-lm), for tables and graphs. */
#pragma once

#include "engine/formats/msprobe/construct.h"
#include "engine/formats/msprobe/stacks.h"
#include "engine/job/env.h"
#include "engine/job/part.h"
#include "engine/model/dump.h"

/* The rules of one file. Every unit of a job shares them, from any thread. */
struct layer_mapping;

/* A NULL or empty path gives a mapping without rules. */
struct layer_mapping *layer_mapping_load(struct arena *arena, const char *path, struct error *err);

struct layered_dump {
    const struct dump *dump;
    const struct stacks *stacks;       /* NULL if the file is absent. */
    const struct construct *construct; /* Likewise. */
};

/* For each op of the target, by its index, the golden op that it meets or NULL. Returns NULL when a
 * side lacks the stacks or parents that it takes, so that names must match as they are. */
const struct call **layer_mapping_pair(struct layer_mapping *mapping, struct arena *arena,
                                       const struct layered_dump *target, const struct layered_dump *golden);

/* Once all units are paired: a warning for each rule that none of them used. */
void layer_mapping_warn_unused(const struct layer_mapping *mapping, struct job_env *env);
/* Saves or loads which rules were used. */
void layer_mapping_pass(struct layer_mapping *mapping, struct part *part);
