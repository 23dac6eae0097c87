#include "jobs/child.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "jobs/channel.h"
#include "proto/runner_process.h"

enum { EXIT_TIMEOUT_MS = 3000, REPORT_MEMORY_MAX = 3 * FRAME_REPORT_MAX };

struct child {
    struct process *process; /* NULL once it has exited. */
    struct frame_channel channel;
    uv_timer_t timer;
    unsigned open_handles;

    const struct child_handlers *handlers; /* NULL once the end is told. */
    void *context;
    unsigned memory_limit_mb;
    bool killed, outgrew_memory;
    char *problem; /* The first that was seen. */
};

static void release_handle(struct child *child)
{
    if (--child->open_handles)
        return;
    free(child->problem);
    free(child);
}

static void on_handle_closed(uv_handle_t *handle)
{
    release_handle(handle->data);
}

static void on_channel_closed(struct frame_channel *channel)
{
    release_handle(CONTAINER_OF(channel, struct child, channel));
}

static void note_problem(struct child *child, char *problem)
{
    if (child->problem)
        free(problem);
    else
        child->problem = problem;
}

static void tell_end(struct child *child, const char *problem)
{
    const struct child_handlers *handlers = child->handlers;

    child->handlers = NULL;
    if (handlers)
        handlers->ended(child->context, problem);
}

static void dispose(struct child *child)
{
    if (uv_is_closing((uv_handle_t *)&child->timer))
        return;
    uv_close((uv_handle_t *)&child->timer, on_handle_closed);
    channel_close(&child->channel);
    tell_end(child, child->problem ? child->problem : "the job's process was stopped");
}

static void on_timeout(uv_timer_t *timer)
{
    struct child *child = timer->data;

    if (child->process && !child->killed) {
        child_kill(child, "the job's process does not respond");
        return;
    }
    if (child->process)
        process_abandon(child->process);
    child->process = NULL;
    dispose(child);
}

void child_kill(struct child *child, const char *reason)
{
    if (!child->process || child->killed)
        return;
    child->killed = true;
    if (reason)
        note_problem(child, xstrdup(reason));
    process_kill(child->process);
    uv_timer_start(&child->timer, on_timeout, EXIT_TIMEOUT_MS, 0);
}

static char *describe_end(const struct child *child, struct process_end end)
{
    if (end.errno_value)
        return xasprintf("cannot start a process for the job: %s", strerror(end.errno_value));
    if (end.signal == SIGKILL)
        return xstrdup("the job's process was killed (SIGKILL), perhaps by the system for lack of memory");
    if (end.signal)
        return xasprintf("the job's process crashed (signal %d, %s)", end.signal, strsignal(end.signal));
    if (end.status == RUNNER_EXIT_NO_MEMORY)
        return xstrdup("the job ran out of memory; fewer threads in driftd.conf would need less");
    if (end.status == RUNNER_EXIT_MEMORY_LIMIT)
        return xasprintf("the job used too much memory: max_job_memory_mb is %u", child->memory_limit_mb);
    if (end.status == RUNNER_EXIT_NOT_STARTED)
        return xstrdup("cannot run driftd as the job's user: it must be executable by all, and the user's processes "
                       "must be within their limit");
    return xasprintf("the job's process ended with status %d and no result; see the daemon's log", end.status);
}

static void on_exit_seen(void *context, struct process_end end)
{
    struct child *child = context;

    child->process = NULL;
    child->outgrew_memory = !child->problem && end.status == RUNNER_EXIT_MEMORY_LIMIT;
    note_problem(child, describe_end(child, end));
    /* Its last reports may still be unread. */
    if (channel_is_closed(&child->channel))
        dispose(child);
    else
        uv_timer_start(&child->timer, on_timeout, EXIT_TIMEOUT_MS, 0);
}

static void on_channel_ended(struct frame_channel *channel, const char *problem)
{
    struct child *child = CONTAINER_OF(channel, struct child, channel);

    channel_close(channel);
    if (problem) {
        free(child->problem);
        child->problem = xasprintf("the job's process sent a bad report: %s", problem);
        child_kill(child, NULL);
    }
    if (!child->process)
        dispose(child);
    else
        uv_timer_start(&child->timer, on_timeout, EXIT_TIMEOUT_MS, 0);
}

static void on_frame(struct frame_channel *channel, struct str frame)
{
    struct child *child = CONTAINER_OF(channel, struct child, channel);
    Drift__Report *report = message_unpack_within(&drift__report__descriptor, frame, REPORT_MEMORY_MAX);
    struct error err;

    if (!report || !child->handlers) {
        on_channel_ended(channel, "it is not protobuf, is too large, or follows the result");
    } else if (!child->handlers->report(child->context, report, &err)) {
        on_channel_ended(channel, err.text);
    } else if (report->result) {
        /* The user need not wait while the process gives back its memory. */
        uv_timer_start(&child->timer, on_timeout, EXIT_TIMEOUT_MS, 0);
        tell_end(child, NULL);
    }
    message_free(report);
}

void child_send(struct child *child, const ProtobufCMessage *message)
{
    channel_send(&child->channel, message);
}

bool child_is_congested(const struct child *child)
{
    return channel_is_congested(&child->channel);
}

bool child_outgrew_memory(const struct child *child)
{
    return child->outgrew_memory;
}

/* Fails with errno set. */
static bool spawn(struct child *child, struct launcher *launcher, const struct identity *identity)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    uv_pipe_open(&child->channel.pipe, ends[0]);
    child->process = process_start(launcher, identity, ends[1], on_exit_seen, child);
    return child->process != NULL;
}

struct child *child_start(struct launcher *launcher, struct child_plan plan)
{
    static const struct channel_handlers channel_handlers = {
        .frame = on_frame, .ended = on_channel_ended, .closed = on_channel_closed};
    struct child *child = xmalloc(sizeof *child);

    *child = (struct child){.open_handles = 2, .handlers = plan.handlers, .context = plan.context};
    channel_init(&child->channel, launcher->loop, FRAME_REPORT_MAX, &channel_handlers);
    uv_timer_init(launcher->loop, &child->timer);
    child->timer.data = child;
    if (!spawn(child, launcher, plan.identity)) {
        child->problem = describe_end(child, (struct process_end){.errno_value = errno});
        uv_timer_start(&child->timer, on_timeout, 0, 0);
        return child;
    }
    if (plan.timeout_ms)
        uv_timer_start(&child->timer, on_timeout, plan.timeout_ms, 0);
    plan.assignment.nice = plan.limits->nice;
    plan.assignment.memory_limit_mb = child->memory_limit_mb = plan.limits->max_job_memory_mb;
    channel_send(&child->channel, &plan.assignment.base);
    channel_hold(&child->channel, false);
    return child;
}
