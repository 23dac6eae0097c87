/* row_mapping.h - -am, -cm, -lm and -dm, applied to the rows of a pairing. All units of a job share one. */
#pragma once

#include "engine/compare/pairing.h"
#include "engine/job/part.h"

/* Reads the file of the flag that applies, and warns of the other flags. Leaves NULL if there is none. */
bool row_mapping_load(struct arena *arena, struct job_env *env, const struct compare_options *options,
                      struct row_mapping **mapping, struct error *err);

/* Sets the pairing's matches. -am and -cm change its keys and then call `match_keys`; -lm stages the pairs that
 * it found as a data mapping. */
bool row_mapping_match(struct row_mapping *mapping, struct pairing *pairing, void (*match_keys)(struct pairing *),
                       struct error *err);

/* Once all units are done. Takes NULL. */
void row_mapping_warn_unused(const struct row_mapping *mapping, struct job_env *env);
/* Saves or loads which entries were used. Takes NULL. */
void row_mapping_pass(struct row_mapping *mapping, struct part *part);
