/* handlers.h - for each kind of job, the call of the engine that does it. */
#pragma once

#include "runner/job_call.h"

/* NULL if the request names no kind. */
const struct job_handler *job_handler_find(const Drift__JobRequest *request);
