#include "jobs/queue.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "jobs/child.h"
#include "jobs/events.h"
#include "jobs/log.h"
#include "jobs/old_check_lookup.h"
#include "proto/job_kind.h"

#define QUEUED DRIFT__JOB_STATE__JOB_STATE_QUEUED
#define RUNNING DRIFT__JOB_STATE__JOB_STATE_RUNNING
#define DONE DRIFT__JOB_STATE__JOB_STATE_DONE
#define FAILED DRIFT__JOB_STATE__JOB_STATE_FAILED
#define CANCELLED DRIFT__JOB_STATE__JOB_STATE_CANCELLED

enum { CLEAN_TIMEOUT_MS = 10000, CLEANERS_MAX = 8, LOGGED_ERROR_MAX = 512 };

struct pending_submit {
    struct job *job;
    queue_added *added;
    void *context;
};

static const struct limits *limits_of(const struct job *job)
{
    return job->queue->scheduler.limits;
}

static uint64_t time_worked_ms(const struct job *job)
{
    return job->worked_ms +
           (job->slot.phase == PHASE_WORKING ? uv_now(job->queue->launcher->loop) - job->working_since_ms : 0);
}

static void move(struct job *job, enum job_phase phase)
{
    job->worked_ms = time_worked_ms(job);
    job->working_since_ms = uv_now(job->queue->launcher->loop);
    scheduler_move(&job->queue->scheduler, &job->slot, phase);
}

static struct job *enrol(struct queue *queue, const struct stored_job *stored, enum job_phase phase)
{
    struct job *job = job_create(stored);

    job->queue = queue;
    job->slot.account = account_acquire(&queue->scheduler, job->owner->uid);
    job->slot.account->request_bytes += job->request_bytes;
    move(job, phase);
    return job;
}

static void discharge(struct job *job)
{
    move(job, PHASE_OUT);
    job->slot.account->request_bytes -= job->request_bytes;
    account_release(job->slot.account);
    job_release(job);
}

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

    return job && job->id == id && (uid == ANY_USER || job->owner->uid == uid) ? job : NULL;
}

static void forget(struct job *job)
{
    struct queue *queue = job->queue;
    size_t at = position_of(queue, job->id);

    queue->jobs.count--;
    memmove(&queue->jobs.items[at], &queue->jobs.items[at + 1], (queue->jobs.count - at) * sizeof job);
    discharge(job);
}

static void announce_state(struct job *job, Drift__JobState state)
{
    Drift__Job view = job_view(job, state);

    job->state = state;
    job->state_changes++;
    log_user_line(job->owner->uid, "job %" PRIu64 " (%s) %s%s%.*s", job->id, view.kind, job_state_name(state),
                  view.error[0] ? ": " : "", LOGGED_ERROR_MAX, view.error);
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

static void retry_saves(struct queue *queue)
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

static Drift__SlurmSettings slurm_settings(const struct limits *limits)
{
    Drift__SlurmSettings settings = DRIFT__SLURM_SETTINGS__INIT;

    settings.partition = limits->slurm_partition ? limits->slurm_partition : "";
    settings.account = limits->slurm_account ? limits->slurm_account : "";
    settings.options = limits->slurm_options ? limits->slurm_options : "";
    settings.above_mb = limits->slurm_above_mb;
    settings.max_tasks = limits->slurm_max_tasks;
    settings.retries = limits->slurm_retries;
    settings.poll_seconds = limits->slurm_poll_seconds;
    return settings;
}

static void start_child(struct job *job, bool run, const struct child_handlers *handlers)
{
    Drift__SlurmSettings slurm = slurm_settings(limits_of(job));
    struct child_plan plan = {
        .identity = job->owner,
        .assignment = DRIFT__ASSIGNMENT__INIT,
        .limits = limits_of(job),
        .timeout_ms = run ? 0 : CLEAN_TIMEOUT_MS,
        .handlers = handlers,
        .context = job,
    };

    plan.assignment.request = job->request;
    plan.assignment.tag = job->tag;
    plan.assignment.threads = job->threads;
    plan.assignment.most_threads = job->thread_cap ? job->thread_cap : scheduler_user_threads(&job->queue->scheduler);
    plan.assignment.clean = job->may_have_files;
    plan.assignment.run = run;
    plan.assignment.abandon = !run && job->outcome != QUEUED;
    plan.assignment.slurm = &slurm;
    plan.assignment.slurm_token = bytes_from(buffer_cstr(&job->slurm_token));
    plan.assignment.usual_cluster = bytes_from(plan.limits->cluster ? plan.limits->cluster : "");
    job->child = child_start(job->queue->launcher, plan);
}

static bool on_cleaner_report(void *context, const Drift__Report *report, struct error *err)
{
    const struct job *job = context;

    (void)err;
    if (report->result && report->result->error[0])
        log_line("cleaning up after job %" PRIu64 ": %s", job->id, report->result->error);
    return true;
}

static void start_cleaner(struct job *job);

static void on_cleaner_ended(void *context, const char *problem)
{
    struct job *job = context;

    if (problem)
        log_line("cleaning up after job %" PRIu64 ": %s", job->id, problem);
    job->child = NULL;
    /* Whatever killed the runner may kill its cleaner too. One that ran out of time would do so again. */
    if (problem && job->cleaners < CLEANERS_MAX &&
        uv_now(job->queue->launcher->loop) - job->cleaning_since_ms < CLEAN_TIMEOUT_MS)
        start_cleaner(job);
    else
        record_outcome(job);
}

static void start_cleaner(struct job *job)
{
    static const struct child_handlers cleaner = {on_cleaner_report, on_cleaner_ended};

    job->cleaning_since_ms = uv_now(job->queue->launcher->loop);
    job->cleaners++;
    start_child(job, false, &cleaner);
}

static void conclude(struct job *job, Drift__JobState outcome)
{
    move(job, PHASE_OUT);
    job->outcome = outcome;
    if (job->may_have_files)
        start_cleaner(job);
    else
        record_outcome(job);
}

static void begin_waiting(struct job *job)
{
    unsigned most = limits_of(job)->max_waiting_jobs_per_user;
    const unsigned *counts = job->slot.account->counts;
    struct error err;

    if (counts[PHASE_WAITING] + counts[PHASE_RESUMING] < most) {
        move(job, PHASE_WAITING);
    } else {
        error_set(&err, "too many of your jobs are waiting for something: max_waiting_jobs_per_user is %u", most);
        child_kill(job->child, err.text);
    }
}

static bool on_runner_report(void *context, const Drift__Report *report, struct error *err)
{
    struct job *job = context;

    if (!job_apply_report(job, report, err) ||
        !old_check_lookup_answer(&job->old_check, report, job->queue->store, job->owner->uid, job->child, err))
        return false;
    if (report->wait && job->slot.phase == PHASE_WORKING)
        begin_waiting(job);
    if (report->resume && job->slot.phase == PHASE_WAITING) {
        job->resuming = true;
        move(job, PHASE_RESUMING);
    }
    if (report->wait || report->resume)
        queue_schedule(job->queue);
    events_announce(job);
    return true;
}

/* Each thread holds a rank or a replica, and what that needs is known only once it is read. So a job that outgrows its
 * memory begins anew with half as many, and one that has enough pays nothing. */
static void retry_with_fewer_threads(struct job *job)
{
    job->thread_cap = MAX((unsigned)MIN(job->peak_threads, job->units.count) / 2, 1);
    job->peak_threads = 0;
    move(job, PHASE_RESUMING);
}

static const char *memory_note(const Drift__JobRequest *request)
{
    const struct flag *option = option_next_set(request, NULL);

    while (option && !option->memory_note)
        option = option_next_set(request, option);
    return option ? option->memory_note : NULL;
}

static void on_runner_ended(void *context, const char *problem)
{
    struct job *job = context;
    struct queue *queue = job->queue;
    bool outgrew = child_outgrew_memory(job->child), may_fit = outgrew && job->peak_threads > 1;
    struct error explained;

    old_check_lookup_cancel(&job->old_check);
    job->child = NULL;
    if (!problem) { /* Even if a cancel came meanwhile: its files are in place. */
        job->may_have_files = false;
        conclude(job, job->result->error[0] ? FAILED : DONE);
    } else if (may_fit && !job->cancelling && !queue->stopping) {
        retry_with_fewer_threads(job);
    } else {
        if (outgrew && memory_note(job->request)) {
            error_set(&explained, "%s, and %s", problem, memory_note(job->request));
            problem = explained.text;
        }
        job->failure = message_string(problem, JOB_TEXT_MAX);
        conclude(job, job->cancelling ? CANCELLED : queue->stopping ? QUEUED : FAILED);
    }
    queue_schedule(queue);
}

static void start(struct job *job)
{
    static const struct child_handlers runner = {on_runner_report, on_runner_ended};

    job_begin_attempt(job);
    if (job->thread_cap) {
        struct error note;

        error_set(&note, "the job has begun anew with at most %u thread%s, to stay within max_job_memory_mb",
                  job->thread_cap, job->thread_cap == 1 ? "" : "s");
        job_warn(job, note.text);
    }
    start_child(job, true, &runner);
    job->may_have_files = true;
    /* Nothing waits for this write: after a crash, a queued job and a running one are treated alike. */
    save(job, RUNNING, NULL);
    announce_state(job, RUNNING);
}

/* Brings a working job's runner in line with its slot. */
static void hand_out_share(struct job *job)
{
    Drift__Share share = DRIFT__SHARE__INIT;
    unsigned threads = job->thread_cap ? MIN(job->slot.threads, job->thread_cap) : job->slot.threads;
    bool changed = job->threads != threads;

    share.threads = job->threads = threads;
    job->peak_threads = MAX(job->peak_threads, threads);
    share.resume = job->resuming;
    job->resuming = false;
    if (!job->child)
        start(job);
    else if (share.resume || (changed && !child_is_congested(job->child)))
        child_send(job->child, &share.base);
}

static void each_working_job(struct queue *queue, void (*visit)(struct job *job))
{
    const struct account *account;
    struct slot *slot;

    LIST_FOREACH (account, &queue->scheduler.accounts, link) {
        TAILQ_FOREACH (slot, &account->slots[PHASE_WORKING], link)
            visit(CONTAINER_OF(slot, struct job, slot));
    }
}

void queue_schedule(struct queue *queue)
{
    if (queue->stopping)
        return;
    for (struct slot *slot; (slot = scheduler_next(&queue->scheduler));)
        move(CONTAINER_OF(slot, struct job, slot), PHASE_WORKING);
    scheduler_share(&queue->scheduler);
    each_working_job(queue, hand_out_share);
}

static void check_time(struct job *job)
{
    unsigned most = limits_of(job)->max_job_seconds;
    struct error err;

    if (most && job->child && time_worked_ms(job) > most * UINT64_C(1000)) {
        error_set(&err, "the job took too long: max_job_seconds is %u", most);
        child_kill(job->child, err.text);
    }
}

void queue_keep_house(struct queue *queue)
{
    each_working_job(queue, check_time);
    retry_saves(queue);
}

static void on_added(void *context, const struct store_answer *answer)
{
    struct pending_submit submission = *(struct pending_submit *)context;
    struct job *job = submission.job;
    struct queue *queue = job->queue;

    free(context);
    if (answer->problem || answer->existed) {
        discharge(job);
        submission.added(submission.context, NULL, answer);
        return;
    }
    job->id = answer->id;
    move(job, PHASE_QUEUED);
    VECTOR_PUSH(queue->jobs, job);
    announce_state(job, QUEUED);
    submission.added(submission.context, job, answer);
    queue_schedule(queue);
}

static bool has_room_for(const struct job *job, struct error *err)
{
    const struct limits *limits = limits_of(job);
    const unsigned *own = job->slot.account->counts, *all = job->queue->scheduler.counts;

    if (own[PHASE_ARRIVING] + own[PHASE_QUEUED] > limits->max_queued_jobs_per_user)
        return error_set(err, "too many of your jobs are queued: max_queued_jobs_per_user is %u",
                         limits->max_queued_jobs_per_user);
    if (job->slot.account->request_bytes > USER_REQUEST_BYTES_MAX)
        return error_set(err, "the requests of your unfinished jobs are over the limit of %d bytes",
                         USER_REQUEST_BYTES_MAX);
    return all[PHASE_ARRIVING] + all[PHASE_QUEUED] <= limits->max_queued_jobs ||
           error_set(err, "the queue is full: max_queued_jobs is %u", limits->max_queued_jobs);
}

bool queue_submit(struct queue *queue, struct identity *owner, const Drift__Submit *submit, queue_added *added,
                  void *context, struct error *err)
{
    Drift__Job record = DRIFT__JOB__INIT;
    struct stored_job stored = {.record = &record, .owner = owner};

    /* Random, because daemons on other hosts count their jobs from 1 too, and may write to the same folder. */
    if (!random_name(stored.tag, err))
        return false;
    record.request = submit->request;
    record.submitted_ms = clock_ms(CLOCK_REALTIME);
    struct job *job = enrol(queue, &stored, PHASE_ARRIVING);
    if (!has_room_for(job, err)) {
        discharge(job);
        return false;
    }
    buffer_add(&job->slurm_token, bytes_str(submit->slurm_token));
    struct pending_submit *submission = xmalloc(sizeof *submission);
    *submission = (struct pending_submit){job, added, context};
    record = job_view(job, QUEUED);
    store_add(queue->store, &stored, submit->key, on_added, submission);
    return true;
}

void queue_cancel(struct job *job)
{
    if (job->outcome)
        return;
    if (!job->cancelling) {
        job->cancelling = true;
        /* If the daemon dies before the job has ended, the next one must not run it again. */
        save(job, job->state, NULL);
    }
    if (job->child)
        child_kill(job->child, NULL);
    else
        conclude(job, CANCELLED);
}

static bool take_up(void *context, const struct stored_job *stored, struct error *err)
{
    struct queue *queue = context;

    if (!launcher_serves(queue->launcher, stored->owner->uid))
        return error_set(err, "the state folder holds unfinished jobs of uid %u, which only `driftd --shared` can run",
                         stored->owner->uid);
    struct job *job = enrol(queue, stored, PHASE_QUEUED);
    job->may_have_files = true;
    /* The job's token went with the last daemon. A private one has that of the user's command that started it. */
    const char *token = queue->launcher->spawner < 0 ? getenv("SLURM_JWT") : NULL;
    buffer_add(&job->slurm_token, str_from(token ? token : ""));
    VECTOR_PUSH(queue->jobs, job);
    return true;
}

bool queue_init(struct queue *queue, struct launcher *launcher, struct store *store, const struct limits *limits,
                struct error *err)
{
    *queue = (struct queue){.launcher = launcher, .store = store, .scheduler.limits = limits};
    if (!store_read_unfinished(store, take_up, queue, err))
        return false;
    for (size_t i = 0; i < queue->jobs.count; i++) {
        if (queue->jobs.items[i]->cancelling)
            queue_cancel(queue->jobs.items[i]);
    }
    queue_schedule(queue);
    return true;
}

bool queue_is_idle(const struct queue *queue)
{
    return !queue->jobs.count && !queue->scheduler.counts[PHASE_ARRIVING];
}

void queue_stop(struct queue *queue)
{
    queue->stopping = true;
    retry_saves(queue);
    for (size_t i = 0; i < queue->jobs.count; i++) {
        const struct job *job = queue->jobs.items[i];

        if (job->child && !job->outcome)
            child_kill(job->child, NULL);
    }
}

void queue_fini(struct queue *queue)
{
    for (size_t i = 0; i < queue->jobs.count; i++)
        discharge(queue->jobs.items[i]);
    free(queue->jobs.items);
}
