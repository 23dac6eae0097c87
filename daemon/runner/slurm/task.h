/* task.h - `driftd --slurm-task FOLDER`: the runner on a compute node.
 *
 * It does what is left of one batch, in rounds of as many units as it has cores, and saves each round. The task that
 * ends last joins all the rounds, which spares the job a second wait in Slurm's queue.
 */
#pragma once

/* Returns the exit status. */
int slurm_task_main(const char *folder);
