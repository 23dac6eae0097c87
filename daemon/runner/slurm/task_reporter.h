/* task_reporter.h - a task's observer. It keeps the engine's messages, and leaves its progress in a file once a second.
 *
 * Its thread also ends the process when the job folder has gone, in case Slurm could not be told of a cancel.
 */
#pragma once

#include "runner/slurm/records.h"

struct task_reporter;

/* `name` is the job folder's entry for the progress. Until task_reporter_follow(), messages are dropped: they come from
 * planning, and the head node has told them. */
struct task_reporter *task_reporter_create(const char *folder, const char *name, struct error *err);
/* Takes NULL. */
void task_reporter_destroy(struct task_reporter *reporter);
struct job_observer task_reporter_observer(struct task_reporter *reporter);

/* These two are for while no worker is busy. */

/* Starts afresh with these units, which are ascending. */
void task_reporter_follow(struct task_reporter *reporter, const size_t *units, size_t count);
/* Saves the units' progress, the messages and the staging's files from `*cursor` on, as news. `staging` may be NULL. */
void task_reporter_save(struct task_reporter *reporter, const struct staging *staging, size_t *cursor,
                        struct part *part);
