#include "jobs/events.h"

#include <stdlib.h>

#include "jobs/log.h"

enum { MESSAGES_PER_EVENT = 128 };

struct watch {
    struct subscriber *subscriber;
    struct job *job;
    uint64_t request_id;
    LIST_ENTRY(watch) of_job;
    TAILQ_ENTRY(watch) of_subscriber;

    bool introduced, counted_as_ended;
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
    channel_send(subscriber->channel, &response.base);
}

void subscriber_send_record(struct subscriber *subscriber, Drift__Job *record, uint64_t request_id)
{
    Drift__Event event = DRIFT__EVENT__INIT;

    event.job_id = record->id;
    event.change_case = DRIFT__EVENT__CHANGE_JOB;
    event.job = record;
    send_event(subscriber, request_id, &event);
}

static void send_job(struct watch *watch)
{
    const struct job *job = watch->job;
    Drift__Job view = job_view(job, job->state);

    subscriber_send_record(watch->subscriber, &view, watch->request_id);
    watch->introduced = true;
    watch->state_changes = job->state_changes;
    watch->progress_changes = job->progress_changes;
    watch->message_count = job->messages.count;
}

static void send_progress(struct watch *watch)
{
    struct job *job = watch->job;
    Drift__Progress progress = DRIFT__PROGRESS__INIT;
    Drift__Event event = DRIFT__EVENT__INIT;

    progress.progress = job->progress;
    progress.stage = job->stage;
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

static void send_messages(struct watch *watch)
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

static void watch_destroy(struct watch *watch)
{
    struct subscriber *subscriber = watch->subscriber;

    LIST_REMOVE(watch, of_job);
    TAILQ_REMOVE(&subscriber->watches, watch, of_subscriber);
    subscriber->watch_count--;
    subscriber->ended_count -= watch->counted_as_ended;
    job_release(watch->job);
    free(watch);
}

/* Destroys the watch once it has told of the job's end. */
static void watch_catch_up(struct watch *watch)
{
    const struct job *job = watch->job;
    bool ended = job_state_has_ended(job->state);

    while (!channel_is_congested(watch->subscriber->channel)) {
        bool new_messages = watch->message_count < job->messages.count || watch->log_end < job->log_end;
        bool new_state = watch->state_changes != job->state_changes;

        /* The end is the last event, so messages go before it. */
        if (!watch->introduced || (new_state && !(ended && new_messages))) {
            send_job(watch);
            if (ended) {
                watch_destroy(watch);
                return;
            }
        } else if (new_messages) {
            send_messages(watch);
        } else if (watch->progress_changes != job->progress_changes) {
            send_progress(watch);
        } else {
            return;
        }
    }
}

void subscriber_init(struct subscriber *subscriber, struct channel *channel)
{
    *subscriber = (struct subscriber){.channel = channel};
    TAILQ_INIT(&subscriber->watches);
}

static void each_watch(struct subscriber *subscriber, void (*visit)(struct watch *watch))
{
    for (struct watch *next, *watch = TAILQ_FIRST(&subscriber->watches); watch; watch = next) {
        next = TAILQ_NEXT(watch, of_subscriber);
        visit(watch);
    }
}

void subscriber_fini(struct subscriber *subscriber)
{
    each_watch(subscriber, watch_destroy);
}

void subscriber_catch_up(struct subscriber *subscriber)
{
    each_watch(subscriber, watch_catch_up);
}

void subscriber_watch(struct subscriber *subscriber, struct job *job, uint64_t request_id)
{
    struct watch *watch = xmalloc(sizeof *watch);

    *watch = (struct watch){.subscriber = subscriber, .job = job_retain(job), .request_id = request_id};
    LIST_INSERT_HEAD(&job->watches, watch, of_job);
    TAILQ_INSERT_TAIL(&subscriber->watches, watch, of_subscriber);
    subscriber->watch_count++;
    watch_catch_up(watch);
}

void events_announce(struct job *job)
{
    for (struct watch *next, *watch = LIST_FIRST(&job->watches); watch; watch = next) {
        struct subscriber *subscriber = watch->subscriber;

        next = LIST_NEXT(watch, of_job);
        if (job_state_has_ended(job->state) && !watch->counted_as_ended) {
            watch->counted_as_ended = true;
            if (++subscriber->ended_count == SUBSCRIBER_ENDED_JOBS_MAX + 1) {
                log_line("disconnected a subscriber that fell %d jobs behind", SUBSCRIBER_ENDED_JOBS_MAX);
                channel_close(subscriber->channel);
            }
        }
        watch_catch_up(watch);
    }
}
