/* placement.h - --cluster, for every kind of job that reports ranks. */
#pragma once

#include "runner/job_call.h"

/* Runs the job. With a cluster, from the request or else from the daemon's settings, it then sets the result's
 * placement and adds to the summary. */
bool placement_run(const struct job_handler *handler, const struct job_call *call, struct error *err);
/* Does that at once, for a kind that writes the placement into a file. Only the first call counts. */
void placement_add(const struct job_call *call, bool has_failed);
/* The file of that cluster, or NULL. */
const char *placement_cluster_path(const struct job_call *call);
