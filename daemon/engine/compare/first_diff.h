/* first_diff.h - -da: which ops differ on each rank, and where in each step that began.
 *
 * Of a finished unit it keeps only the communication calls and the first op that differs.
 */
#pragma once

#include "engine/compare/compared_pair.h"
#include "engine/job/part.h"

struct first_diff;

/* NULL if the job is to write tables: without -da or, after a warning, for inputs that -da does not take. */
struct first_diff *first_diff_create(struct arena *arena, const struct compare_job *job);
/* Takes NULL. */
void first_diff_destroy(struct first_diff *analysis);

/* Stages the unit's JSON file and adds its ops to the summary. Any worker may call it. */
bool first_diff_add(struct first_diff *analysis, const struct compared_pair *pair, struct error *err);

/* Saves or loads what is kept of a unit. */
void first_diff_pass(struct first_diff *analysis, size_t unit, struct part *part);

/* After all units: stages each step's report, and tells the summary. `is_whole`: no unit or step has failed. */
bool first_diff_conclude(struct first_diff *analysis, bool is_whole, struct error *err);
