/* diary.h - a task's observer. It keeps the engine's messages, and leaves its progress in a file once a second.
 *
 * Its thread also ends the process when the workplace has gone, in case Slurm could not be told of a cancel.
 */
#pragma once

#include "runner/slurm/records.h"

struct diary;

/* `name` is the workplace's entry for the progress. Until diary_follow(), messages are dropped: they come from
 * planning, and the head node has told them. */
struct diary *diary_create(const char *workplace, const char *name, struct error *err);
/* Takes NULL. */
void diary_destroy(struct diary *diary);
struct job_observer diary_observer(struct diary *diary);

/* These two are for while no worker is busy. */

/* Starts afresh with these units, which are ascending. */
void diary_follow(struct diary *diary, const size_t *units, size_t count);
/* Saves the marks, the messages and the staging's files from `*cursor` on, as news. `staging` may be NULL. */
void diary_save(struct diary *diary, const struct staging *staging, size_t *cursor, struct part *part);
