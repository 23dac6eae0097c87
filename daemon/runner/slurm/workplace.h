/* workplace.h - the private folder through which the head node and the tasks of one job work together.
 *
 *   job           the request and the batches (records.h)          by the head node
 *   journal       what has been submitted
 *   task.sh       the batch script
 *   cluster       a copy of the cluster file
 *   B.S.round     the units of batch B from its S-th on            by the task of batch B
 *   B.progress, B.done, B.log
 *   files/        staged files, in a folder for each process
 *   fault         why no retry can help                            by any task
 *   joining, joining.progress, outcome, ready                      by the task that ends last
 *
 * Tasks write nowhere else, and always by absolute path. So once the folder is renamed, a task that outlives its job
 * can do no harm. Two tasks may work on one batch, as when a lost node comes back: the first to name a file wins.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* The exit status of the batch script on a node that cannot enter the folder, or write there. */
#define TASK_EXIT_NO_FOLDER 72

/* How long one node's file may stay unseen on another. NFS trusts what it knows of a folder for up to a minute. */
enum { WORKPLACE_LATE_MS = 90000 };

struct workplace {
    const char *path; /* Absolute. */
    struct buffer scratch;
};

/* The path of an entry, until the next call. */
const char *workplace_entry(struct workplace *place, const char *format, ...) PRINTF_LIKE(2, 3);
/* The same for a file beside the folder, which says that the job is published, and is the last thing to be removed. */
const char *workplace_receipt(struct workplace *place);
void workplace_fini(struct workplace *place);

/* Makes the folder, empty but for the script and files/. */
bool workplace_create(struct workplace *place, struct error *err);
/* Makes an NFS client forget which entries were missing. False if the folder is gone. */
bool workplace_refresh(const struct workplace *place);
/* Whether the folder, or the remains of it, are there. */
bool workplace_exists(struct workplace *place);
/* Takes the folder from the tasks. */
void workplace_close(struct workplace *place);
bool workplace_remove(struct workplace *place, struct error *err);

/* Removes the files under files/ that are not wanted. */
void workplace_sweep(struct workplace *place, bool (*is_wanted)(void *context, const char *path), void *context);
