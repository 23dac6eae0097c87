/* mapping.h - -am, -cm, -lm and -dm: what a user says about which names of two runs mean the same.
 *
 * All the units of a job share one mapping, from any thread. It remembers which of its entries did any good.
 */
#pragma once

#include "engine/job/env.h"
#include "engine/job/part.h"
#include "engine/model/tree.h"

/* In order of precedence. */
enum mapping_kind { MAPPING_API, MAPPING_CELL, MAPPING_LAYER, MAPPING_DATA, MAPPING_KIND_COUNT };

struct mapping;

struct pair_side {
    const struct dump *dump;
    struct tree *tree; /* Arranged. It may be NULL where pairing_needs_trees() says so. */
};

/* A path is NULL when its flag is absent, and empty for the flag without a file. Reads the file of the flag that
 * applies, and warns of the other flags. Leaves NULL if there is none. */
bool mapping_load(struct mapping **mapping, struct arena *arena, const char *const paths[MAPPING_KIND_COUNT],
                  struct job_env *env, struct error *err);

/* These take NULL too. */

bool mapping_is(const struct mapping *mapping, enum mapping_kind kind);
/* Once all units are paired: a warning for each entry that none of them used. */
void mapping_warn_unused(const struct mapping *mapping, struct job_env *env);
/* Saves which entries were used and forgets it, or loads that and adds it. */
void mapping_pass(struct mapping *mapping, struct part *part);
