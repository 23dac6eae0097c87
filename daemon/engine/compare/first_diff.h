/* first_diff.h - -da: which calls differ on each rank, and where in each step that began.
 *
 * Of a finished unit, the search keeps only the communication calls and the first call that differs.
 */
#pragma once

#include "engine/comm/origin.h"
#include "engine/compare/compared_pair.h"

/* False if the job is to write tables: without -da or, after a warning, for inputs that -da does not take. */
bool first_diff_applies(const struct compare_job *job);

/* Stages the unit's JSON file and adds its calls to the summary. Any worker may call it. */
bool first_diff_add(const struct compared_pair *pair, struct error *err);

/* After all units: stages each step's report, and tells the summary. `is_whole`: no unit or step has failed. */
bool first_diff_conclude(struct origin_search *search, struct job_env *env, bool is_whole, struct error *err);
