#include "jobs/events.h"

#include <stdlib.h>

enum { MESSAGES_PER_EVENT = 128, DISPATCH_NS = 500000, REST_MS = 2 };

struct job_watch {
    struct subscriber *subscriber;
    struct job *job;
    uint64_t request_id;
    LIST_ENTRY(job_watch) of_job;
    TAILQ_ENTRY(job_watch) of_subscriber; /* In its `changed`, or else its `watches`. */

    bool changed, introduced;
    size_t ended_count; /* Its part of the subscriber's. */
    /* What the subscriber has seen. */
    uint64_t state_changes, progress_changes, log_end;
    size_t message_count;
};

static void send_event(struct subscriber *subscriber, uint64_t request_id, Drift__Event *event)
{
    Drift__Response response = DRIFT__RESPONSE__INIT;

    response.id = request_id;
    response.answer_case = DRIFT__RESPONSE__ANSWER_EVENT;
    response.event = event;
    subscriber->handlers->put(subscriber, &response);
}

static void put_record(struct subscriber *subscriber, Drift__Job *record, uint64_t request_id)
{
    Drift__Event event = DRIFT__EVENT__INIT;

    event.job_id = record->id;
    event.change_case = DRIFT__EVENT__CHANGE_JOB;
    event.job = record;
    send_event(subscriber, request_id, &event);
}

void subscriber_send_record(struct subscriber *subscriber, Drift__Job *record, uint64_t request_id)
{
    put_record(subscriber, record, request_id);
    subscriber->handlers->flush(subscriber);
}

static void send_job(struct job_watch *watch)
{
    const struct job *job = watch->job;
    Drift__Job view = job_view(job, job->state);

    put_record(watch->subscriber, &view, watch->request_id);
    watch->introduced = true;
    watch->state_changes = job->state_changes;
    watch->progress_changes = job->progress_changes;
    watch->message_count = job->messages.count;
}

static void send_progress(struct job_watch *watch)
{
    struct job *job = watch->job;
    Drift__Progress progress = DRIFT__PROGRESS__INIT;
    Drift__Event event = DRIFT__EVENT__INIT;

    progress.progress = job->progress;
    progress.stage = job->stage;
    progress.slurm = job->slurm;
    progress.kept = job->kept;
    progress.units = xcalloc(job->units.count, sizeof *progress.units);
    for (size_t i = 0; i < job->units.count; i++) {
        if (CONTAINER_OF(job->units.items[i], struct job_unit, unit)->changed_at > watch->progress_changes)
            progress.units[progress.n_units++] = job->units.items[i];
    }
    event.job_id = job->id;
    event.change_case = DRIFT__EVENT__CHANGE_PROGRESS;
    event.progress = &progress;
    send_event(watch->subscriber, watch->request_id, &event);
    free(progress.units);
    watch->progress_changes = job->progress_changes;
}

static void send_messages(struct job_watch *watch)
{
    const struct job *job = watch->job;
    Drift__Message lines[MESSAGES_PER_EVENT], *batch[MESSAGES_PER_EVENT];
    Drift__Messages messages = DRIFT__MESSAGES__INIT;
    Drift__Event event = DRIFT__EVENT__INIT;
    size_t count = 0;

    if (watch->log_end < job->log_start) {
        messages.log_lines_skipped = job->log_start - watch->log_end;
        watch->log_end = job->log_start;
    }
    while (count < MESSAGES_PER_EVENT && watch->message_count < job->messages.count)
        batch[count++] = job->messages.items[watch->message_count++];
    for (; count < MESSAGES_PER_EVENT && watch->log_end < job->log_end; count++) {
        batch[count] = &lines[count];
        drift__message__init(&lines[count]);
        lines[count].level = DRIFT__LEVEL__LEVEL_LOG;
        lines[count].text = (char *)job_log_line(job, watch->log_end++);
    }
    messages.messages = batch;
    messages.n_messages = count;
    event.job_id = job->id;
    event.change_case = DRIFT__EVENT__CHANGE_MESSAGES;
    event.messages = &messages;
    send_event(watch->subscriber, watch->request_id, &event);
}

static struct watch_list *list_of(const struct job_watch *watch)
{
    return watch->changed ? &watch->subscriber->changed : &watch->subscriber->watches;
}

static void watch_mark(struct job_watch *watch, bool changed)
{
    if (watch->changed == changed)
        return;
    TAILQ_REMOVE(list_of(watch), watch, of_subscriber);
    watch->changed = changed;
    TAILQ_INSERT_TAIL(list_of(watch), watch, of_subscriber);
}

static void watch_destroy(struct job_watch *watch)
{
    struct subscriber *subscriber = watch->subscriber;

    LIST_REMOVE(watch, of_job);
    TAILQ_REMOVE(list_of(watch), watch, of_subscriber);
    subscriber->account->watches--;
    subscriber->ended_count -= watch->ended_count;
    job_release(watch->job);
    free(watch);
}

static bool is_congested(const struct subscriber *subscriber)
{
    return subscriber->dropped || subscriber->handlers->is_congested(subscriber);
}

/* Destroys the watch once it has told of the job's end. False if the subscriber had no room for everything. */
static bool watch_catch_up(struct job_watch *watch)
{
    const struct job *job = watch->job;
    bool ended = job_state_has_ended(job->state);

    while (!is_congested(watch->subscriber)) {
        bool new_messages = watch->message_count < job->messages.count || watch->log_end < job->log_end;
        bool new_state = watch->state_changes != job->state_changes;

        /* The end is the last event, so messages go before it. */
        if (!watch->introduced || (new_state && !(ended && new_messages))) {
            send_job(watch);
            if (ended) {
                watch_destroy(watch);
                return true;
            }
        } else if (new_messages) {
            send_messages(watch);
        } else if (watch->progress_changes != job->progress_changes) {
            send_progress(watch);
        } else {
            watch_mark(watch, false);
            return true;
        }
    }
    /* To the back, so that a talkative job does not starve the others. */
    watch_mark(watch, false);
    watch_mark(watch, true);
    return false;
}

static void leave_line(struct subscriber *subscriber)
{
    struct account *account = subscriber->account;

    if (!subscriber->is_behind)
        return;
    subscriber->is_behind = false;
    TAILQ_REMOVE(&account->behind, subscriber, link);
    TAILQ_REMOVE(&subscriber->dispatcher->behind, account, of_dispatcher);
    /* Users take turns, so that one's crowd does not delay another's events. */
    if (!TAILQ_EMPTY(&account->behind))
        TAILQ_INSERT_TAIL(&subscriber->dispatcher->behind, account, of_dispatcher);
}

void subscriber_catch_up(struct subscriber *subscriber)
{
    leave_line(subscriber);
    for (struct job_watch *next, *watch = TAILQ_FIRST(&subscriber->changed); watch; watch = next) {
        next = TAILQ_NEXT(watch, of_subscriber);
        if (is_congested(subscriber) || !watch_catch_up(watch))
            break;
    }
    subscriber->handlers->flush(subscriber);
}

/* It rests between its turns, so that a crowd leaves the loop free, and asleep, for most of the time. */
static void dispatch(uv_timer_t *timer)
{
    struct dispatcher *dispatcher = CONTAINER_OF(timer, struct dispatcher, timer);
    uint64_t deadline = uv_hrtime() + DISPATCH_NS;

    while (!TAILQ_EMPTY(&dispatcher->behind) && uv_hrtime() < deadline)
        subscriber_catch_up(TAILQ_FIRST(&TAILQ_FIRST(&dispatcher->behind)->behind));
    if (!TAILQ_EMPTY(&dispatcher->behind)) {
        uv_update_time(timer->loop);
        uv_timer_start(timer, dispatch, REST_MS, 0);
    }
}

static void note_change(struct job_watch *watch)
{
    struct subscriber *subscriber = watch->subscriber;

    watch_mark(watch, true);
    if (subscriber->is_behind)
        return;
    subscriber->is_behind = true;
    if (TAILQ_EMPTY(&subscriber->account->behind))
        TAILQ_INSERT_TAIL(&subscriber->dispatcher->behind, subscriber->account, of_dispatcher);
    TAILQ_INSERT_TAIL(&subscriber->account->behind, subscriber, link);
    if (!uv_is_active((uv_handle_t *)&subscriber->dispatcher->timer))
        uv_timer_start(&subscriber->dispatcher->timer, dispatch, 0, 0);
}

void dispatcher_init(struct dispatcher *dispatcher, uv_loop_t *loop)
{
    uv_timer_init(loop, &dispatcher->timer);
    TAILQ_INIT(&dispatcher->behind);
}

void dispatcher_close(struct dispatcher *dispatcher)
{
    uv_close((uv_handle_t *)&dispatcher->timer, NULL);
}

void subscriber_init(struct subscriber *subscriber, struct dispatcher *dispatcher, struct account *account,
                     const struct subscriber_handlers *handlers)
{
    *subscriber = (struct subscriber){.dispatcher = dispatcher, .account = account, .handlers = handlers};
    TAILQ_INIT(&subscriber->watches);
    TAILQ_INIT(&subscriber->changed);
}

void subscriber_fini(struct subscriber *subscriber)
{
    leave_line(subscriber);
    for (int changed = 0; changed < 2; changed++) {
        struct job_watch *watch = TAILQ_FIRST(changed ? &subscriber->changed : &subscriber->watches);

        for (struct job_watch *next; watch; watch = next) {
            next = TAILQ_NEXT(watch, of_subscriber);
            watch_destroy(watch);
        }
    }
}

static void drop(struct subscriber *subscriber, const char *what, int limit)
{
    struct error err;

    if (subscriber->dropped)
        return;
    subscriber->dropped = true;
    error_set(&err, "%s are over the limit of %d", what, limit);
    subscriber->handlers->drop(subscriber, err.text);
}

void subscriber_watch(struct subscriber *subscriber, struct job *job, uint64_t request_id)
{
    if (subscriber->account->watches >= USER_WATCHES_MAX) {
        drop(subscriber, "this user's subscriptions", USER_WATCHES_MAX);
        return;
    }
    struct job_watch *watch = xmalloc(sizeof *watch);

    *watch = (struct job_watch){.subscriber = subscriber, .job = job_retain(job), .request_id = request_id};
    LIST_INSERT_HEAD(&job->watches, watch, of_job);
    TAILQ_INSERT_TAIL(&subscriber->watches, watch, of_subscriber);
    subscriber->account->watches++;
    note_change(watch);
}

void events_announce(struct job *job)
{
    for (struct job_watch *watch = LIST_FIRST(&job->watches); watch; watch = LIST_NEXT(watch, of_job)) {
        struct subscriber *subscriber = watch->subscriber;

        note_change(watch);
        if (!job_state_has_ended(job->state) || watch->ended_count)
            continue;
        size_t bytes = job->log_bytes + job->request_bytes + job->units.count * sizeof(struct job_unit);
        watch->ended_count = MIN(1 + bytes / ENDED_JOB_BYTES, SUBSCRIBER_ENDED_JOBS_MAX);
        subscriber->ended_count += watch->ended_count;
        if (subscriber->ended_count > SUBSCRIBER_ENDED_JOBS_MAX && is_congested(subscriber))
            drop(subscriber, "the ended jobs that a subscriber has not read", SUBSCRIBER_ENDED_JOBS_MAX);
    }
}
