/* array.h - keeps a task in Slurm for every batch that is not done, and never two.
 *
 * Slurm's queue is the truth about what is submitted: tasks are found by the job's name, so a runner that takes over
 * after a crash sees them whatever the journal had time to record. The journal counts the attempts.
 */
#pragma once

#include "engine/job/env.h"
#include "runner/slurm/commands.h"
#include "runner/slurm/job_folder.h"

struct array {
    /* Set these, and zero the rest. */
    struct job_env *env;
    struct job_folder *place;
    const char *name, *program;
    word_list options;
    unsigned retries, poll_seconds;

    Drift__SlurmStatus status; /* Its texts last until the next call. */

    /* Private. */
    VECTOR(uint64_t) job_ids;
    VECTOR(uint32_t) attempts; /* For each batch, then for the join. */
    int64_t *awaited_since_ms; /* Likewise: since when a task that succeeded has been without its files, or 0. */
    bool unconfirmed;          /* sbatch was started, and its answer is not known. */
    bool accounting_asked, accounting_known, enforces_accounts;
    int64_t submitted_ms, next_list_ms, silent_since_ms;
    task_list listed;
    struct buffer listing, reason;
    struct error refusal; /* Of the last retry, or empty. */
};

/* Submits all the batches. */
bool array_start(struct array *array, size_t batch_count, struct error *err);
/* Takes over from an earlier runner. */
bool array_resume(struct array *array, size_t batch_count, struct error *err);
void array_fini(struct array *array);

/* Asks Slurm if it is time to: a second after a submission, and then ever less often. Sets `*answered`. It fails only
 * when Slurm has long been out of reach. */
bool array_list(struct array *array, bool *answered, struct error *err);

/* After an answer, with `done` as seen since then: submits again what has ended unfinished. Fails if that is futile. */
bool array_mend(struct array *array, const bool *done, struct error *err);
