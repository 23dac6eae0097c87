/* follow.h - waiting for a job: its progress and messages as they come, through restarts of the daemon. */
#pragma once

#include "client/session.h"

struct follow {
    /* Either a job to submit, with a key, which Ctrl-C then cancels; or the id of one that exists. */
    Drift__Submit *submit;
    uint64_t job_id;
    bool quiet;       /* Print none of the job's messages. */
    bool interrupted; /* Set by Ctrl-C. */
};

/* Returns the job as it ended, for message_free; NULL if it could not be followed that far. */
Drift__Job *follow_job(struct session *session, struct follow *follow, struct error *err);

/* Prints the job's kept warnings and errors, from this index on. */
void follow_print_messages(const Drift__Job *job, size_t first);
