#include "jobs/job.h"

#include <stdlib.h>

#include "base/clock.h"

struct job *job_create(const struct stored_job *stored)
{
    const Drift__Job *record = stored->record;
    struct job *job = xmalloc(sizeof *job);

    *job = (struct job){
        .references = 1,
        .id = record->id,
        .owner = identity_retain(stored->owner),
        .request = message_clone(&record->request->base),
        .request_bytes = protobuf_c_message_get_packed_size(&record->request->base),
        .state = DRIFT__JOB_STATE__JOB_STATE_QUEUED,
        .submitted_ms = record->submitted_ms,
        .attempts = record->attempts,
        .cancelling = stored->cancelling,
    };
    memcpy(job->tag, stored->tag, sizeof job->tag);
    return job;
}

struct job *job_retain(struct job *job)
{
    job->references++;
    return job;
}

const char *job_log_line(const struct job *job, uint64_t number)
{
    return job->log[number % JOB_LOG_LINES_MAX];
}

static void drop_log_line(struct job *job)
{
    char *line = job->log[job->log_start++ % JOB_LOG_LINES_MAX];

    job->log_bytes -= strlen(line);
    free(line);
}

static void forget_reports(struct job *job)
{
    while (job->units.count)
        free(job->units.items[--job->units.count]);
    while (job->messages.count)
        message_free(job->messages.items[--job->messages.count]);
    while (job->log_start < job->log_end)
        drop_log_line(job);
    message_free(job->slurm);
    job->slurm = NULL;
    message_free(job->kept);
    job->kept = NULL;
    job->error_count = 0;
    job->messages_dropped = 0;
    job->stage[0] = '\0';
}

void job_release(struct job *job)
{
    if (--job->references)
        return;
    forget_reports(job);
    free(job->units.items);
    free(job->messages.items);
    free(job->log);
    free(job->failure);
    buffer_free(&job->slurm_token);
    message_free(job->result);
    message_free(job->request);
    identity_release(job->owner);
    free(job);
}

void job_begin_attempt(struct job *job)
{
    forget_reports(job);
    job->attempts++;
    job->started_ms = clock_ms(CLOCK_REALTIME);
}

static bool copy_stage(char *stage, const char *text, struct error *err)
{
    if (strlen(text) >= JOB_STAGE_SIZE)
        return error_set(err, "a stage's name is over %d bytes", JOB_STAGE_SIZE - 1);
    memcpy(stage, text, strlen(text) + 1);
    return true;
}

static bool apply_unit(struct job *job, const Drift__Unit *reported, struct error *err)
{
    if (reported->index > job->units.count || reported->index >= JOB_UNITS_MAX)
        return error_set(err, "unit %u is out of order, or past the limit of %d", reported->index, JOB_UNITS_MAX);
    if (reported->index == job->units.count) {
        struct job_unit *added = xcalloc(1, sizeof *added);

        drift__unit__init(&added->unit);
        added->unit.index = reported->index;
        added->unit.step = reported->step;
        added->unit.rank = reported->rank;
        added->unit.stage = added->stage;
        VECTOR_PUSH(job->units, &added->unit);
    }
    struct job_unit *known = CONTAINER_OF(job->units.items[reported->index], struct job_unit, unit);
    known->unit.progress = MIN(reported->progress, 100);
    known->changed_at = job->progress_changes;
    return copy_stage(known->stage, reported->stage, err);
}

static bool apply_progress(struct job *job, const Drift__Progress *progress, struct error *err)
{
    job->progress_changes++;
    job->progress = MAX(job->progress, MIN(progress->progress, 99));
    for (size_t i = 0; i < progress->n_units; i++) {
        if (!apply_unit(job, progress->units[i], err))
            return false;
    }
    return copy_stage(job->stage, progress->stage, err);
}

static bool apply_slurm(struct job *job, const Drift__SlurmStatus *status, struct error *err)
{
    if (strlen(status->state) + strlen(status->reason) > JOB_TEXT_MAX || status->n_job_ids > JOB_SLURM_IDS_MAX)
        return error_set(err, "Slurm's status is over %d bytes of text or %d ids", JOB_TEXT_MAX, JOB_SLURM_IDS_MAX);
    message_free(job->slurm);
    job->slurm = message_clone(&status->base);
    job->progress_changes++;
    return true;
}

static bool apply_kept(struct job *job, const Drift__Kept *kept, struct error *err)
{
    enum { KEPT_MAX = 4 * JOB_TEXT_MAX };

    if (protobuf_c_message_get_packed_size(&kept->base) > KEPT_MAX)
        return error_set(err, "what the job keeps is described in over %d bytes", KEPT_MAX);
    message_free(job->kept);
    job->kept = message_clone(&kept->base);
    job->progress_changes++;
    return true;
}

static void add_log_line(struct job *job, const char *text)
{
    if (!job->log)
        job->log = xcalloc(JOB_LOG_LINES_MAX, sizeof *job->log);
    job->log_bytes += strlen(text);
    while (job->log_end - job->log_start == JOB_LOG_LINES_MAX || job->log_bytes > JOB_LOG_BYTES_MAX)
        drop_log_line(job);
    job->log[job->log_end++ % JOB_LOG_LINES_MAX] = xstrdup(text);
}

static bool apply_message(struct job *job, const Drift__Message *message, struct error *err)
{
    bool is_error = message->level == DRIFT__LEVEL__LEVEL_ERROR;

    if (strlen(message->text) > JOB_TEXT_MAX)
        return error_set(err, "a message is over %d bytes", JOB_TEXT_MAX);
    if (message->level == DRIFT__LEVEL__LEVEL_LOG) {
        add_log_line(job, message->text);
    } else if (is_error ? job->error_count < JOB_ERRORS_MAX
                        : job->messages.count - job->error_count < JOB_WARNINGS_MAX) {
        VECTOR_PUSH(job->messages, message_clone(&message->base));
        job->error_count += is_error;
    } else {
        job->messages_dropped++;
    }
    return true;
}

void job_warn(struct job *job, const char *text)
{
    Drift__Message message = DRIFT__MESSAGE__INIT;

    message.level = DRIFT__LEVEL__LEVEL_WARNING;
    message.text = (char *)text;
    message.about_running = true;
    VECTOR_PUSH(job->messages, message_clone(&message.base));
}

bool job_apply_report(struct job *job, const Drift__Report *report, struct error *err)
{
    if (message_has_unknown_fields(&report->base) || !message_strings_are_utf8(&report->base))
        return error_set(err, "it has unknown fields, or text that is not UTF-8");
    if (report->progress && !apply_progress(job, report->progress, err))
        return false;
    if (report->slurm && !apply_slurm(job, report->slurm, err))
        return false;
    if (report->kept && !apply_kept(job, report->kept, err))
        return false;
    for (size_t i = 0; i < report->n_messages; i++) {
        if (!apply_message(job, report->messages[i], err))
            return false;
    }
    if (report->result && !job->result)
        job->result = message_clone(&report->result->base);
    return true;
}

Drift__Job job_view(const struct job *job, Drift__JobState state)
{
    const ProtobufCFieldDescriptor *kind = job_request_kind(job->request);
    bool ended = job_state_has_ended(state);
    Drift__Job view = DRIFT__JOB__INIT;

    /* Starting from the runner's message carries along the result fields of every kind. */
    if (ended && job->result)
        view = *job->result;
    else if (state == DRIFT__JOB_STATE__JOB_STATE_FAILED && job->failure)
        view.error = job->failure;
    view.id = job->id;
    view.kind = (char *)(kind ? kind->name : "unknown");
    view.state = state;
    view.progress = state == DRIFT__JOB_STATE__JOB_STATE_DONE ? 100 : job->progress;
    view.stage = (char *)(ended ? "" : job->stage);
    view.uid = job->owner->uid;
    view.submitted_ms = job->submitted_ms;
    view.started_ms = job->started_ms;
    view.ended_ms = ended ? job->ended_ms : 0;
    view.attempts = job->attempts;
    view.threads = job->threads;
    view.waiting = job->slot.phase == PHASE_WAITING;
    view.slurm = job->slurm;
    view.kept = job->kept;
    view.request = job->request;
    view.units = job->units.items;
    view.n_units = job->units.count;
    view.messages = job->messages.items;
    view.n_messages = job->messages.count;
    view.messages_dropped = job->messages_dropped;
    return view;
}
