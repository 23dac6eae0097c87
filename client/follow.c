#include "client/follow.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>

#include "base/clock.h"
#include "client/bar.h"
#include "client/format.h"
#include "client/output.h"

enum {
    TICK_MS = 100,
    /* How long to wait for someone else to restart a daemon that this client cannot. */
    RECONNECT_TIMEOUT_MS = 300000,
    /* A job that brings down every daemon must not keep its client for ever. */
    RECONNECTS_MAX = 1000,
};

struct job_follower {
    struct session *session;
    struct follow *follow;
    struct bar bar;
    int64_t submitted_ms;
    uint32_t attempts;
    size_t messages_printed;
    bool cancel_sent;
    Drift__Job *ended;
};

static volatile sig_atomic_t interrupts;

static void on_interrupt(int number)
{
    (void)number;
    interrupts = interrupts + 1;
}

static void print_message(const Drift__Message *message)
{
    if (message->level == DRIFT__LEVEL__LEVEL_LOG)
        say_line(TONE_PLAIN, "%s", message->text);
    else if (message->level == DRIFT__LEVEL__LEVEL_ERROR)
        notice_error(message->text);
    else
        notice_warning(message->text);
}

void follow_print_messages(const Drift__Job *job, size_t first)
{
    for (size_t i = first; i < job->n_messages; i++)
        print_message(job->messages[i]);
}

static void take_messages(struct job_follower *follower, const Drift__Messages *messages)
{
    bar_erase(&follower->bar);
    if (messages->log_lines_skipped)
        notice("%s log lines came faster than they were read, and are left out",
               COUNT_TEXT(messages->log_lines_skipped));
    for (size_t i = 0; i < messages->n_messages; i++) {
        print_message(messages->messages[i]);
        follower->messages_printed += messages->messages[i]->level != DRIFT__LEVEL__LEVEL_LOG;
    }
    fflush(stdout);
}

static bool take_job(struct job_follower *follower, const Drift__Job *job, struct error *err)
{
    if (follower->submitted_ms && follower->submitted_ms != job->submitted_ms)
        return error_set(err, "job %" PRIu64 " was lost with the daemon's state folder", job->id);
    follower->follow->job_id = job->id;
    follower->submitted_ms = job->submitted_ms;
    if (follower->attempts != job->attempts)
        follower->messages_printed = 0;
    follower->attempts = job->attempts;
    if (follower->messages_printed < job->n_messages && !follower->follow->quiet) {
        bar_erase(&follower->bar);
        follow_print_messages(job, follower->messages_printed);
        follower->messages_printed = job->n_messages;
    }
    bar_take_job(&follower->bar, job, clock_ms(CLOCK_MONOTONIC));
    output_progress(job->progress);
    if (job_state_has_ended(job->state))
        follower->ended = message_clone(&job->base);
    return true;
}

static bool take_response(struct job_follower *follower, const Drift__Response *response, struct error *err)
{
    if (response->answer_case == DRIFT__RESPONSE__ANSWER_JOB)
        follower->follow->job_id = response->job->id;
    if (response->answer_case != DRIFT__RESPONSE__ANSWER_EVENT)
        return true;

    const Drift__Event *event = response->event;
    if (event->change_case == DRIFT__EVENT__CHANGE_JOB)
        return take_job(follower, event->job, err);
    if (event->change_case == DRIFT__EVENT__CHANGE_MESSAGES && !follower->follow->quiet)
        take_messages(follower, event->messages);
    if (event->change_case == DRIFT__EVENT__CHANGE_PROGRESS) {
        bar_take_progress(&follower->bar, event->progress, clock_ms(CLOCK_MONOTONIC));
        output_progress(event->progress->progress);
    }
    return true;
}

static bool subscribe(struct job_follower *follower, struct error *err)
{
    Drift__Request request = DRIFT__REQUEST__INIT;
    Drift__Subscribe subscription = DRIFT__SUBSCRIBE__INIT;

    subscription.job_id = follower->follow->job_id;
    if (subscription.job_id) {
        request.call_case = DRIFT__REQUEST__CALL_SUBSCRIBE;
        request.subscribe = &subscription;
    } else {
        request.call_case = DRIFT__REQUEST__CALL_SUBMIT;
        request.submit = follower->follow->submit;
        request.submit->subscribe = true;
    }
    follower->cancel_sent = false;
    return session_send(follower->session, &request, err);
}

static bool stop_waiting(const struct follow *follow, struct error *err)
{
    if (!follow->job_id)
        return error_set(err, "interrupted; `drift jobs` shows whether the job was submitted");
    return error_set(err, "stopped waiting for job %" PRIu64 "; `drift cancel %" PRIu64 "` ends it", follow->job_id,
                     follow->job_id);
}

/* The first Ctrl-C cancels a job that this command submitted. Otherwise it just ends the wait. */
static bool answer_interrupts(struct job_follower *follower, struct error *err)
{
    struct follow *follow = follower->follow;
    Drift__Request request = DRIFT__REQUEST__INIT;
    Drift__JobId id = DRIFT__JOB_ID__INIT;

    if (interrupts > (follow->submit ? 1 : 0))
        return stop_waiting(follow, err);
    if (!interrupts || !follow->job_id || follower->cancel_sent)
        return true;
    follower->cancel_sent = true;
    id.id = follow->job_id;
    request.call_case = DRIFT__REQUEST__CALL_CANCEL;
    request.cancel = &id;
    return session_send(follower->session, &request, err);
}

static bool follow_connection(struct job_follower *follower, struct error *err)
{
    bool ok = subscribe(follower, err);

    while (ok && !follower->ended && (ok = answer_interrupts(follower, err))) {
        bar_draw(&follower->bar, clock_ms(CLOCK_MONOTONIC));
        /* The timeout also covers a Ctrl-C that comes just before the wait. */
        Drift__Response *response = session_receive(follower->session, TICK_MS, err);

        ok = response ? take_response(follower, response, err) : err->errno_value == EAGAIN;
        message_free(response);
    }
    bar_erase(&follower->bar);
    return ok;
}

static bool reconnect(struct job_follower *follower, struct error *err)
{
    struct session *session = follower->session;
    int64_t deadline = clock_ms(CLOCK_MONOTONIC) + RECONNECT_TIMEOUT_MS;

    notice("the daemon went away; %s", session->socket ? "waiting for it to come back" : "starting it again");
    while (!session_connect(session, err)) {
        if (interrupts)
            return stop_waiting(follower->follow, err);
        if (!session->socket || session->fd >= 0 || clock_ms(CLOCK_MONOTONIC) > deadline)
            return error_prefix(err, "the job will run when the daemon is back");
        poll(NULL, 0, TICK_MS);
    }
    return true;
}

Drift__Job *follow_job(struct session *session, struct follow *follow, struct error *err)
{
    struct job_follower follower = {.session = session, .follow = follow};
    struct sigaction counting = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART}, before;

    if (session->fd < 0 && !session_connect(session, err))
        return NULL;
    sigaction(SIGINT, &counting, &before);
    bar_init(&follower.bar);
    for (int reconnects = 0; !follow_connection(&follower, err); reconnects++) {
        if (session->fd >= 0 || reconnects == RECONNECTS_MAX || !reconnect(&follower, err))
            break;
    }
    bar_fini(&follower.bar);
    sigaction(SIGINT, &before, NULL);
    follow->interrupted = interrupts > 0;
    return follower.ended;
}
