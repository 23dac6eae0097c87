/* head.h - the runner on the head node, for a job that Slurm does.
 *
 * It plans the job as a local run would, submits it, passes on what the tasks leave in the job folder, and publishes
 * their files. It reads no dump through and holds no threads. It may be killed at any moment: the next one goes on from
 * the job folder.
 */
#pragma once

#include "runner/job_call.h"
#include "runner/reporter.h"

/* In place of job_call_run(). It runs the job here unless the request, or its size, sends it to Slurm. */
void slurm_or_local_run(const struct job_handler *handler, const struct job_call *call, struct reporter *reporter);

/* For a job that will not run again: cancels its tasks and removes its job folder, if it has one. */
bool slurm_clean(const struct job_handler *handler, const struct job_call *call, struct error *err);
