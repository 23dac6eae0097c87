#include "server/connection.h"

#include <fcntl.h>
#include <stdlib.h>

#include "jobs/channel.h"
#include "jobs/log.h"
#include "server/access.h"
#include "server/calls.h"
#include "server/http/login.h"

enum { PENDING_CALLS_MAX = 32, DISMISSALS_LOGGED_PER_REVIEW = 5 };

struct connection {
    struct frame_channel channel;
    struct caller caller; /* Set up only once its identity is known. */
    LIST_ENTRY(connection) link;
};

static struct connection *connection_of(const struct caller *caller)
{
    return CONTAINER_OF(caller, struct connection, caller);
}

static void dismiss(struct connection *connection, Drift__ErrorCode code, const char *reason)
{
    struct caller *caller = &connection->caller;

    if (channel_is_closed(&connection->channel))
        return;
    /* Anyone can cause these, as fast as they like. */
    if (caller->server->dismissals++ < DISMISSALS_LOGGED_PER_REVIEW)
        log_user_line(caller->identity->uid, "closed a connection: %s", reason);
    caller_refuse(caller, 0, code, reason);
    channel_close(&connection->channel);
}

/* The copy stays open until the process ends, which is how the caller who stopped it learns that it has. */
static void keep_open_until_exit(const struct connection *connection)
{
    int fd;

    if (uv_fileno((const uv_handle_t *)&connection->channel.pipe, &fd) == 0)
        fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static void on_frame(struct frame_channel *channel, struct str frame)
{
    struct connection *connection = CONTAINER_OF(channel, struct connection, channel);
    Drift__Request *request = message_unpack(&drift__request__descriptor, frame);

    if (request)
        calls_handle(&connection->caller, request);
    else
        dismiss(connection, DRIFT__ERROR_CODE__ERROR_CODE_BAD_FRAME, "a frame is not a protobuf Request");
    message_free(request);
    if (connection->caller.pending_calls >= PENDING_CALLS_MAX)
        channel_hold(channel, true);
}

static void on_ended(struct frame_channel *channel, const char *problem)
{
    if (problem)
        dismiss(CONTAINER_OF(channel, struct connection, channel), DRIFT__ERROR_CODE__ERROR_CODE_BAD_FRAME, problem);
    channel_close(channel);
}

static void on_drained(struct frame_channel *channel)
{
    caller_catch_up(&CONTAINER_OF(channel, struct connection, channel)->caller);
}

static void on_closed(struct frame_channel *channel)
{
    struct connection *connection = CONTAINER_OF(channel, struct connection, channel);

    if (!connection->caller.identity) {
        free(connection);
        return;
    }
    LIST_REMOVE(connection, link);
    caller_close(&connection->caller);
}

static void on_send(struct caller *caller, const Drift__Response *response)
{
    channel_put(&connection_of(caller)->channel, &response->base);
}

static void on_flush(struct caller *caller)
{
    channel_flush(&connection_of(caller)->channel);
}

static bool is_congested(const struct caller *caller)
{
    return channel_is_congested(&connection_of(caller)->channel);
}

static void on_drop(struct caller *caller, const char *reason)
{
    dismiss(connection_of(caller), DRIFT__ERROR_CODE__ERROR_CODE_BUSY, reason);
}

static void on_call_ended(struct caller *caller)
{
    channel_hold(&connection_of(caller)->channel, false);
}

static void on_released(struct caller *caller)
{
    free(connection_of(caller));
}

static void welcome(struct connection *connection, struct server *server, struct identity *identity)
{
    static const struct caller_handlers handlers = {on_send,       on_flush,    is_congested, on_drop,
                                                    on_call_ended, on_released, handle_login};
    struct error err;

    caller_init(&connection->caller, server, identity, &handlers);
    LIST_INSERT_HEAD(&server->connections, connection, link);
    Drift__ErrorCode code = caller_admit(&connection->caller, &err);
    if (code)
        dismiss(connection, code, err.text);
    else
        channel_hold(&connection->channel, false);
}

void connection_accept(struct server *server, uv_stream_t *listener)
{
    static const struct channel_handlers handlers = {on_frame, on_ended, on_drained, on_closed};
    struct connection *connection = xcalloc(1, sizeof *connection);
    uv_pipe_t *pipe = &connection->channel.pipe;
    struct identity *identity = NULL;
    struct error err;
    int fd;

    channel_init(&connection->channel, &server->loop, FRAME_REQUEST_MAX, &handlers);
    if (uv_accept(listener, (uv_stream_t *)pipe) == 0 && uv_fileno((uv_handle_t *)pipe, &fd) == 0 &&
        !(identity = identity_of_peer(fd, &err)) && server->dismissals++ < DISMISSALS_LOGGED_PER_REVIEW)
        log_line("refused a connection: %s", err.text);
    if (identity)
        welcome(connection, server, identity);
    else
        channel_close(&connection->channel);
    identity_release(identity);
}

static void review(struct connection *connection)
{
    const struct caller *caller = &connection->caller;
    size_t bytes = channel_buffered_bytes(&connection->channel);
    struct error err;

    if (!access_may_connect(caller->server->config, caller->identity, &err)) {
        dismiss(connection, DRIFT__ERROR_CODE__ERROR_CODE_DENIED, err.text);
    } else if (caller->account->buffered_bytes + bytes > USER_BUFFERED_BYTES_MAX) {
        error_set(&err, "your connections hold more than %d bytes of unfinished requests and unread answers",
                  USER_BUFFERED_BYTES_MAX);
        dismiss(connection, DRIFT__ERROR_CODE__ERROR_CODE_BUSY, err.text);
    } else {
        caller->account->buffered_bytes += bytes;
    }
}

void connections_review(struct server *server)
{
    struct connection *connection;

    server->dismissals = 0;
    LIST_FOREACH (connection, &server->connections, link)
        connection->caller.account->buffered_bytes = 0;
    LIST_FOREACH (connection, &server->connections, link)
        review(connection);
}

void connections_close(struct server *server)
{
    struct connection *connection;

    LIST_FOREACH (connection, &server->connections, link) {
        if (&connection->caller == server->stopped_by)
            keep_open_until_exit(connection);
        channel_close(&connection->channel);
    }
}
