/* job_check.h - whether a request's options fit its kind's declaration. It opens no file. */
#pragma once

#include "proto/job_kind.h"

/* Both take a request of a known kind, and their errors name the flags. */

/* What the CLI calls a bad command line. */
bool job_check_usage(const Drift__JobRequest *request, struct error *err);
/* That, and the rest: the rules that fail the job, and the number of values in each list. */
bool job_check(const Drift__JobRequest *request, struct error *err);
