/* limits.h - the settings that bound jobs and users. conf/driftd.conf explains each, and what 0 means. */
#pragma once

struct limits {
    unsigned threads, threads_per_user;
    unsigned max_running_jobs, max_queued_jobs;
    unsigned max_queued_jobs_per_user, max_waiting_jobs_per_user, max_connections_per_user;
    unsigned max_job_memory_mb, max_job_seconds, nice;
    unsigned history, history_days;
    char *cluster; /* For a job that names none. May be NULL. */
    char *slurm_partition, *slurm_account, *slurm_options;
    unsigned slurm_above_mb, slurm_max_tasks, slurm_retries, slurm_poll_seconds;
};
