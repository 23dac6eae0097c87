#include "jobs/queue.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/clock.h"
#include "jobs/child.h"
#include "jobs/events.h"
#include "jobs/log.h"

#define QUEUED DRIFT__JOB_STATE__JOB_STATE_QUEUED
#define RUNNING DRIFT__JOB_STATE__JOB_STATE_RUNNING
#define DONE DRIFT__JOB_STATE__JOB_STATE_DONE
#define FAILED DRIFT__JOB_STATE__JOB_STATE_FAILED
#define CANCELLED DRIFT__JOB_STATE__JOB_STATE_CANCELLED

struct submission {
    struct job *job;
    queue_added *added;
    void *context;
};

static void schedule(struct queue *queue);

static size_t position_of(const struct queue *queue, uint64_t id)
{
    size_t low = 0, high = queue->jobs.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (queue->jobs.items[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct job *queue_find(const struct queue *queue, uid_t uid, uint64_t id)
{
    size_t at = position_of(queue, id);
    struct job *job = at < queue->jobs.count ? queue->jobs.items[at] : NULL;

    return job && job->id == id && job->uid == uid ? job : NULL;
}

static void forget(struct job *job)
{
    struct queue *queue = job->queue;
    size_t at = position_of(queue, job->id);

    queue->jobs.count--;
    memmove(&queue->jobs.items[at], &queue->jobs.items[at + 1], (queue->jobs.count - at) * sizeof job);
    job_release(job);
}

static void announce_state(struct job *job, Drift__JobState state)
{
    Drift__Job view = job_view(job, state);

    job->state = state;
    job->state_changes++;
    log_line("job %" PRIu64 " (%s, uid %u) %s%s%s", job->id, view.kind, job->uid, job_state_name(state),
             view.error[0] ? ": " : "", view.error);
    events_announce(job);
}

static void save(struct job *job, Drift__JobState state, store_callback *done)
{
    Drift__Job view = job_view(job, state);

    store_update(job->queue->store, &(struct stored_job){.record = &view, .cancelling = job->cancelling}, done, job);
}

/* If the store fails, the user still gets the result. The job stays in memory until a later try succeeds. */
static void on_end_saved(void *context, const struct store_answer *answer)
{
    struct job *job = context;

    job->unsaved = answer->problem != NULL;
    if (job->state != job->outcome) {
        if (job->unsaved)
            log_line("cannot record the end of job %" PRIu64 " yet: %s", job->id, answer->problem);
        announce_state(job, job->outcome);
    }
    if (!job->unsaved)
        forget(job);
}

void queue_retry_saves(struct queue *queue)
{
    for (size_t i = 0; i < queue->jobs.count; i++) {
        struct job *job = queue->jobs.items[i];

        if (job->unsaved) {
            job->unsaved = false;
            save(job, job->outcome, on_end_saved);
        }
    }
}

static void record_outcome(struct job *job)
{
    if (job->outcome == QUEUED) /* The daemon is stopping. */
        return;
    job->ended_ms = clock_ms(CLOCK_REALTIME);
    save(job, job->outcome, on_end_saved);
}

static void start_child(struct job *job, bool run, const struct child_handlers *handlers)
{
    Drift__Assignment assignment = DRIFT__ASSIGNMENT__INIT;

    assignment.request = job->request;
    assignment.tag = job->tag;
    assignment.threads = job->threads;
    assignment.clean = job->may_have_files;
    assignment.run = run;
    job->child = child_start(job->queue->loop, &assignment, handlers, job);
}

static bool on_cleaner_report(void *context, const Drift__Report *report, struct error *err)
{
    const struct job *job = context;

    (void)err;
    if (report->result && report->result->error[0])
        log_line("cleaning up after job %" PRIu64 ": %s", job->id, report->result->error);
    return true;
}

static void on_cleaner_ended(void *context, const char *problem)
{
    struct job *job = context;

    if (problem)
        log_line("cleaning up after job %" PRIu64 ": %s", job->id, problem);
    job->child = NULL;
    record_outcome(job);
}

static void conclude(struct job *job, Drift__JobState outcome)
{
    static const struct child_handlers cleaner = {on_cleaner_report, on_cleaner_ended};

    job->outcome = outcome;
    if (job->may_have_files)
        start_child(job, false, &cleaner);
    else
        record_outcome(job);
}

static bool on_runner_report(void *context, const Drift__Report *report, struct error *err)
{
    struct job *job = context;
    bool ok = job_apply_report(job, report, err);

    events_announce(job);
    return ok;
}

static void on_runner_ended(void *context, const char *problem)
{
    struct job *job = context;
    struct queue *queue = job->queue;

    job->child = NULL;
    queue->running--;
    queue->threads_in_use -= job->threads;
    if (!problem) { /* Even if a cancel came meanwhile: its files are in place. */
        job->may_have_files = false;
        conclude(job, job->result->error[0] ? FAILED : DONE);
    } else {
        job->failure = message_string(problem, JOB_TEXT_MAX);
        conclude(job, job->cancelling ? CANCELLED : queue->stopping ? QUEUED : FAILED);
    }
    schedule(queue);
}

unsigned queue_thread_grant(const struct queue *queue)
{
    unsigned budget = queue->limits.threads, unused = budget - MIN(budget, queue->threads_in_use);
    unsigned share = budget / (queue->running + 1);

    return MAX(MAX(unused, share), 1);
}

static void start(struct job *job)
{
    static const struct child_handlers runner = {on_runner_report, on_runner_ended};
    struct queue *queue = job->queue;

    job_begin_attempt(job, queue_thread_grant(queue));
    queue->queued--;
    queue->running++;
    queue->threads_in_use += job->threads;
    start_child(job, true, &runner);
    job->may_have_files = true;
    /* Nothing waits for this write: after a crash, a queued job and a running one are treated alike. */
    save(job, RUNNING, NULL);
    announce_state(job, RUNNING);
}

static bool is_waiting(const struct job *job)
{
    return job->state == QUEUED && !job->outcome;
}

static void schedule(struct queue *queue)
{
    for (size_t i = 0; i < queue->jobs.count && queue->running < queue->limits.running_jobs && !queue->stopping; i++) {
        if (is_waiting(queue->jobs.items[i]))
            start(queue->jobs.items[i]);
    }
}

static void admit(struct queue *queue, struct job *job)
{
    job->queue = queue;
    queue->queued++;
    VECTOR_PUSH(queue->jobs, job);
}

static void on_added(void *context, const struct store_answer *answer)
{
    struct submission submission = *(struct submission *)context;
    struct job *job = submission.job;
    struct queue *queue = job->queue;

    free(context);
    queue->being_added--;
    if (answer->problem || answer->existed) {
        job_release(job);
        submission.added(submission.context, NULL, answer);
        return;
    }
    job->id = answer->id;
    admit(queue, job);
    announce_state(job, QUEUED);
    submission.added(submission.context, job, answer);
    schedule(queue);
}

/* Random, because daemons on other hosts count their jobs from 1 too, and may write to the same folder. */
static bool make_tag(char tag[JOB_TAG_SIZE], struct error *err)
{
    uint64_t random[2];

    if (getrandom(random, sizeof random, 0) != sizeof random)
        return error_errno(err, "cannot get random numbers");
    snprintf(tag, JOB_TAG_SIZE, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    return true;
}

bool queue_submit(struct queue *queue, uid_t uid, const Drift__Submit *submit, queue_added *added, void *context,
                  struct error *err)
{
    Drift__Job record = DRIFT__JOB__INIT;
    struct stored_job stored = {.record = &record};

    if (queue->queued + queue->being_added >= queue->limits.queued_jobs)
        return error_set(err, "the queue is full: max_queued_jobs is %u", queue->limits.queued_jobs);
    if (!make_tag(stored.tag, err))
        return false;
    record.uid = uid;
    record.request = submit->request;
    record.submitted_ms = clock_ms(CLOCK_REALTIME);

    struct submission *submission = xmalloc(sizeof *submission);
    *submission = (struct submission){job_create(&stored), added, context};
    submission->job->queue = queue;
    record = job_view(submission->job, QUEUED);
    queue->being_added++;
    store_add(queue->store, &stored, submit->key, on_added, submission);
    return true;
}

void queue_cancel(struct job *job)
{
    if (job->outcome)
        return;
    job->cancelling = true;
    /* If the daemon dies before the job has ended, the next one must not run it again. */
    save(job, job->state, NULL);
    if (job->child) {
        child_kill(job->child);
    } else {
        job->queue->queued--;
        conclude(job, CANCELLED);
    }
}

static void take_up(void *context, const struct stored_job *stored)
{
    struct job *job = job_create(stored);

    job->may_have_files = true;
    admit(context, job);
}

bool queue_init(struct queue *queue, uv_loop_t *loop, struct store *store, struct queue_limits limits,
                struct error *err)
{
    *queue = (struct queue){.loop = loop, .store = store, .limits = limits};
    if (!store_read_unfinished(store, take_up, queue, err))
        return false;
    for (size_t i = 0; i < queue->jobs.count; i++) {
        if (queue->jobs.items[i]->cancelling)
            queue_cancel(queue->jobs.items[i]);
    }
    schedule(queue);
    return true;
}

bool queue_is_idle(const struct queue *queue)
{
    return !queue->jobs.count && !queue->being_added;
}

void queue_stop(struct queue *queue)
{
    queue->stopping = true;
    queue_retry_saves(queue);
    for (size_t i = 0; i < queue->jobs.count; i++) {
        const struct job *job = queue->jobs.items[i];

        if (job->child && !job->outcome)
            child_kill(job->child);
    }
}

void queue_fini(struct queue *queue)
{
    for (size_t i = 0; i < queue->jobs.count; i++)
        job_release(queue->jobs.items[i]);
    free(queue->jobs.items);
}
