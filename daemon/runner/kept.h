/* kept.h - what a job notes and keeps as it starts, so that the dashboard can show it as it was.
 *
 * The files lie in the user's own state folder, also under the shared service. The oldest make room for new ones.
 */
#pragma once

#include "runner/job_call.h"

/* In the call's arena. Nothing here fails a job: what cannot be kept is left empty. NULL if there is nothing. */
Drift__Kept *kept_prepare(const struct job_handler *handler, const struct job_call *call);

/* For a diagnosis that is made for another job: fails if an input has changed since that job ran. */
bool kept_check_inputs(const struct job_call *call, struct error *err);
