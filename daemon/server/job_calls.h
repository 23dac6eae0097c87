/* job_calls.h - the calls about jobs, for the table in calls.c. Another user's job is answered as one that never was.
 */
#pragma once

#include "server/caller.h"

void handle_submit(struct caller *caller, const Drift__Request *request);
void handle_status(struct caller *caller, const Drift__Request *request);
void handle_list(struct caller *caller, const Drift__Request *request);
void handle_cancel(struct caller *caller, const Drift__Request *request);
void handle_subscribe(struct caller *caller, const Drift__Request *request);
