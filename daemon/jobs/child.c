#include "jobs/child.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "jobs/channel.h"
#include "runner/runner.h"

enum { EXIT_TIMEOUT_MS = 3000, CLEAN_TIMEOUT_MS = 10000 };

struct child {
    uv_process_t process;
    struct channel channel;
    uv_timer_t timer;
    unsigned open_handles;

    const struct child_handlers *handlers; /* NULL once the end is told. */
    void *context;
    bool exited, killed;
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

static void on_channel_closed(struct channel *channel)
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
    tell_end(child, child->problem ? child->problem : "the job's process does not respond");
}

static void on_timeout(uv_timer_t *timer)
{
    struct child *child = timer->data;

    if (!child->exited && !child->killed) {
        child_kill(child);
        return;
    }
    /* It is reaped if it ever ends, but the daemon does not stay for it. */
    if (!child->exited)
        uv_unref((uv_handle_t *)&child->process);
    dispose(child);
}

void child_kill(struct child *child)
{
    if (child->exited || child->killed)
        return;
    child->killed = true;
    uv_process_kill(&child->process, SIGKILL);
    uv_timer_start(&child->timer, on_timeout, EXIT_TIMEOUT_MS, 0);
}

static char *describe_exit(int64_t status, int signal_number)
{
    if (signal_number == SIGKILL)
        return xstrdup("the job's process was killed (SIGKILL), perhaps by the system for lack of memory");
    if (signal_number)
        return xasprintf("the job's process crashed (signal %d, %s)", signal_number, strsignal(signal_number));
    if (status == RUNNER_EXIT_NO_MEMORY)
        return xstrdup("the job ran out of memory; fewer threads in driftd.conf would need less");
    return xasprintf("the job's process ended with status %d and no result; see the daemon's log", (int)status);
}

static void on_exit_seen(uv_process_t *process, int64_t status, int signal_number)
{
    struct child *child = process->data;

    child->exited = true;
    note_problem(child, describe_exit(status, signal_number));
    uv_close((uv_handle_t *)process, on_handle_closed);
    /* Its last reports may still be unread. */
    if (channel_is_closed(&child->channel))
        dispose(child);
    else
        uv_timer_start(&child->timer, on_timeout, EXIT_TIMEOUT_MS, 0);
}

static void on_channel_ended(struct channel *channel, const char *problem)
{
    struct child *child = CONTAINER_OF(channel, struct child, channel);

    channel_close(channel);
    if (problem) {
        free(child->problem);
        child->problem = xasprintf("the job's process sent a bad report: %s", problem);
        child_kill(child);
    }
    if (child->exited)
        dispose(child);
    else
        uv_timer_start(&child->timer, on_timeout, EXIT_TIMEOUT_MS, 0);
}

static void on_frame(struct channel *channel, struct str frame)
{
    struct child *child = CONTAINER_OF(channel, struct child, channel);
    Drift__Report *report = message_unpack(&drift__report__descriptor, frame);
    struct error err;

    if (!report || !child->handlers) {
        on_channel_ended(channel, "it is not protobuf, or follows the result");
    } else if (!child->handlers->report(child->context, report, &err)) {
        on_channel_ended(channel, err.text);
    } else if (report->result) {
        /* The user need not wait while the process gives back its memory. */
        uv_timer_start(&child->timer, on_timeout, EXIT_TIMEOUT_MS, 0);
        tell_end(child, NULL);
    }
    message_free(report);
}

static int spawn(uv_loop_t *loop, struct child *child)
{
    char *arguments[] = {"driftd", RUNNER_FLAG, NULL};
    uv_stdio_container_t descriptors[] = {
        [STDERR_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [RUNNER_SOCKET_FD] = {.flags = UV_CREATE_PIPE | UV_READABLE_PIPE | UV_WRITABLE_PIPE,
                              .data.stream = (uv_stream_t *)&child->channel.pipe},
    };
    uv_process_options_t options = {
        /* This very program, even after an upgrade has replaced or removed its file. */
        .file = "/proc/self/exe",
        .args = arguments,
        .cwd = "/",
        .stdio = descriptors,
        .stdio_count = ARRAY_LEN(descriptors),
        .exit_cb = on_exit_seen,
    };

    return uv_spawn(loop, &child->process, &options);
}

struct child *child_start(uv_loop_t *loop, const Drift__Assignment *assignment, const struct child_handlers *handlers,
                          void *context)
{
    static const struct channel_handlers channel_handlers = {
        .frame = on_frame, .ended = on_channel_ended, .closed = on_channel_closed};
    struct child *child = xmalloc(sizeof *child);

    *child = (struct child){.open_handles = 3, .handlers = handlers, .context = context};
    channel_init(&child->channel, loop, FRAME_REPORT_MAX, &channel_handlers);
    uv_timer_init(loop, &child->timer);
    int code = spawn(loop, child);
    child->process.data = child->timer.data = child;
    if (code != 0) {
        child->exited = true;
        child->problem = xasprintf("cannot start a process for the job: %s", uv_strerror(code));
        uv_close((uv_handle_t *)&child->process, on_handle_closed);
        uv_timer_start(&child->timer, on_timeout, 0, 0);
        return child;
    }
    if (!assignment->run)
        uv_timer_start(&child->timer, on_timeout, CLEAN_TIMEOUT_MS, 0);
    channel_send(&child->channel, &assignment->base);
    channel_hold(&child->channel, false);
    return child;
}
