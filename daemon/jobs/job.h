/* job.h - a job while the daemon has it in memory: from its submission until its end is stored and heard.
 *
 * It holds the present state and no backlog of events. A subscriber compares the counters here with those it
 * saw last (events.h). Loop thread only.
 */
#pragma once

#include <sys/queue.h>

#include "base/alloc.h"
#include "jobs/scheduler.h"
#include "jobs/store.h"

enum {
    JOB_WARNINGS_MAX = 100,
    JOB_ERRORS_MAX = 1024,
    JOB_UNITS_MAX = 1 << 20,
    JOB_TEXT_MAX = 8192,
    JOB_STAGE_SIZE = 32,
    JOB_SLURM_IDS_MAX = 1024,
    /* The latest log lines wait for subscribers, within both limits. */
    JOB_LOG_LINES_MAX = 1 << 16,
    JOB_LOG_BYTES_MAX = 16 << 20,
};

struct job_unit {
    Drift__Unit unit;
    uint64_t changed_at; /* The job's progress_changes. */
    char stage[JOB_STAGE_SIZE];
};

struct job {
    unsigned references;
    uint64_t id;
    struct identity *owner;
    char tag[JOB_TAG_SIZE];
    Drift__JobRequest *request;
    size_t request_bytes;
    struct buffer slurm_token; /* Apart from the request, which is stored and shown. */

    Drift__JobState state; /* As subscribers know it. */
    int64_t submitted_ms, started_ms, ended_ms;
    uint32_t attempts, threads, progress;
    char stage[JOB_STAGE_SIZE];
    VECTOR(Drift__Unit *) units; /* Each is within a job_unit. */
    VECTOR(Drift__Message *) messages;
    size_t error_count;
    uint64_t messages_dropped;
    Drift__SlurmStatus *slurm; /* NULL for a local job. */
    Drift__Kept *kept;         /* NULL until its runner has told. */
    Drift__Job *result;        /* From the runner. */
    char *failure;             /* Why there is none. */

    char **log; /* A ring that holds lines log_start up to log_end. */
    uint64_t log_start, log_end;
    size_t log_bytes;

    uint64_t state_changes, progress_changes;
    LIST_HEAD(, job_watch) watches;

    /* The queue's own. */
    struct queue *queue;
    struct slot slot;
    struct child *child;
    struct old_check_lookup *old_check;
    uint64_t worked_ms, working_since_ms; /* By the loop's clock. */
    unsigned peak_threads;                /* The largest share of this attempt. */
    unsigned thread_cap;                  /* Set once an attempt has outgrown max_job_memory_mb; else 0. */
    uint64_t cleaning_since_ms;
    unsigned cleaners;
    Drift__JobState outcome; /* Set once it is decided, while cleaning and storing go on. */
    bool cancelling, resuming, may_have_files, unsaved;
};

/* A queued job with one reference, from a record of its request, owner and past. */
struct job *job_create(const struct stored_job *stored);
struct job *job_retain(struct job *job);
void job_release(struct job *job);

/* Forgets what an earlier attempt reported, and counts a new one. */
void job_begin_attempt(struct job *job);
/* A warning of the daemon's own, about how the job runs. */
void job_warn(struct job *job, const char *text);
/* Takes in a runner's report. A user controls their runner, so this trusts nothing in it. */
bool job_apply_report(struct job *job, const Drift__Report *report, struct error *err);

/* The job as it is, or will be, in `state`. The view borrows from the job, until that next changes. */
Drift__Job job_view(const struct job *job, Drift__JobState state);
const char *job_log_line(const struct job *job, uint64_t number);
