/* verdict_request.h - the diagnose job that gives a verdict on the runs of another job. */
#pragma once

#include "proto/job_kind.h"

/* It has those options of `request` that describe the runs, and borrows their values. NULL if the job has no verdict;
 * the error then continues a sentence that begins with the job. */
Drift__JobRequest *verdict_request(const Drift__JobRequest *request, struct arena *arena, struct error *err);
