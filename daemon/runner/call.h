/* call.h - the steps of doing a job that a runner and a Slurm task have in common. */
#pragma once

#include "runner/job_call.h"

/* Before any thread: a write past a limit, or an allocation that fails, ends in an error and not in a crash. */
void job_process_prepare(const char *name);

/* Takes on the request's umask, variables and working folder. */
bool job_call_enter(const struct job_call *call, struct error *err);
/* Runs the kind, and fills in the whole result. */
void job_call_run(const struct job_handler *handler, const struct job_call *call);
void job_call_fail(const struct job_call *call, const struct error *err);
