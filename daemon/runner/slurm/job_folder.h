/* job_folder.h - the private folder through which the head node and the tasks of one job work together.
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

/* The batch script starts driftd with this flag and the folder. */
#define TASK_FLAG "--slurm-task"
/* The exit status of the batch script on a node that cannot enter the folder, or write there. */
#define TASK_EXIT_NO_FOLDER 72

/* How long one node's file may stay unseen on another. NFS trusts what it knows of a folder for up to a minute. */
enum { JOB_FOLDER_LATE_MS = 90000 };

struct job_folder {
    const char *path; /* Absolute. */
    struct buffer scratch;
};

/* The path of an entry, until the next call. */
const char *job_folder_entry(struct job_folder *place, const char *format, ...) PRINTF_LIKE(2, 3);
/* The same for a file beside the folder, which says that the job is published, and is the last thing to be removed. */
const char *job_folder_receipt(struct job_folder *place);
void job_folder_fini(struct job_folder *place);

/* Makes the folder, empty but for the script and files/. */
bool job_folder_create(struct job_folder *place, struct error *err);
/* Makes an NFS client forget which entries were missing. False if the folder is gone. */
bool job_folder_refresh(const struct job_folder *place);
/* Whether the folder, or the remains of it, are there. */
bool job_folder_exists(struct job_folder *place);
/* Takes the folder from the tasks. */
void job_folder_close(struct job_folder *place);
bool job_folder_remove(struct job_folder *place, struct error *err);

/* Removes the files under files/ that are not wanted. */
void job_folder_sweep(struct job_folder *place, bool (*is_wanted)(void *context, const char *path), void *context);
