/* job_text.h - a job as a person reads it. */
#pragma once

#include "proto/message.h"

/* How it ended and what it found; for an unfinished job, how far it has got. */
void job_text_print(const Drift__Job *job);
void job_text_print_list(const Drift__JobList *list);

/* Whether the job found anything at `level` ("error", "warning" or "note") or above. */
bool job_has_findings(const Drift__Job *job, const char *level);
