/* memory_limit.h - max_job_memory_mb, by what the process really holds. A limit of 0 is none.
 *
 * An rlimit would count address space that is never touched, and sbatch would hand it on to the cluster's nodes.
 */
#pragma once

/* Ends the process if it is past the limit. Call it several times a second. */
void memory_limit_check(unsigned limit_mb);
/* Does that from now on, by a timer that counts the processor's time, so a process that waits is never woken. */
void memory_limit_watch(unsigned limit_mb);
