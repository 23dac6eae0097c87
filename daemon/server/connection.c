#include "server/connection.h"

#include <stdlib.h>
#include <unistd.h>

#include "jobs/log.h"
#include "proto/places.h"
#include "server/calls.h"

enum { PENDING_CALLS_MAX = 32 };

void connection_answer(struct connection *connection, uint64_t request_id, Drift__Response__AnswerCase which,
                       ProtobufCMessage *answer)
{
    Drift__Response response = DRIFT__RESPONSE__INIT;

    response.id = request_id;
    response.answer_case = which;
    response.done = (Drift__Empty *)answer; /* The members of the union are all pointers to messages. */
    channel_send(&connection->channel, &response.base);
}

void connection_refuse(struct connection *connection, uint64_t request_id, Drift__ErrorCode code, const char *text)
{
    Drift__Error error = DRIFT__ERROR__INIT;

    error.code = code;
    error.text = message_string(text, ERROR_TEXT_MAX);
    connection_answer(connection, request_id, DRIFT__RESPONSE__ANSWER_ERROR, &error.base);
    free(error.text);
}

static void dismiss(struct connection *connection, Drift__ErrorCode code, const char *reason)
{
    log_line("closed a connection of uid %u: %s", connection->uid, reason);
    connection_refuse(connection, 0, code, reason);
    channel_close(&connection->channel);
}

static void on_frame(struct channel *channel, struct str frame)
{
    struct connection *connection = CONTAINER_OF(channel, struct connection, channel);

    if (connection->uid != geteuid()) {
        dismiss(connection, DRIFT__ERROR_CODE__ERROR_CODE_DENIED,
                "this daemon serves only the user who started it; `drift --private` starts your own");
        return;
    }
    Drift__Request *request = message_unpack(&drift__request__descriptor, frame);
    if (request)
        calls_handle(connection, request);
    else
        dismiss(connection, DRIFT__ERROR_CODE__ERROR_CODE_BAD_FRAME, "a frame is not a protobuf Request");
    message_free(request);
}

static void on_ended(struct channel *channel, const char *problem)
{
    if (problem)
        dismiss(CONTAINER_OF(channel, struct connection, channel), DRIFT__ERROR_CODE__ERROR_CODE_BAD_FRAME, problem);
    channel_close(channel);
}

static void on_drained(struct channel *channel)
{
    subscriber_catch_up(&CONTAINER_OF(channel, struct connection, channel)->subscriber);
}

static void free_if_unused(struct connection *connection)
{
    if (!connection->closed || connection->pending_calls)
        return;
    subscriber_fini(&connection->subscriber);
    free(connection);
}

static void on_closed(struct channel *channel)
{
    struct connection *connection = CONTAINER_OF(channel, struct connection, channel);
    struct server *server = connection->server;

    LIST_REMOVE(connection, link);
    server->connection_count--;
    server->last_busy_ms = uv_now(&server->loop);
    connection->closed = true;
    free_if_unused(connection);
}

void connection_begin_call(struct connection *connection)
{
    if (++connection->pending_calls >= PENDING_CALLS_MAX)
        channel_hold(&connection->channel, true);
}

void connection_end_call(struct connection *connection)
{
    connection->pending_calls--;
    if (connection->closed)
        free_if_unused(connection);
    else
        channel_hold(&connection->channel, false);
}

void connection_accept(struct server *server, uv_stream_t *listener)
{
    static const struct channel_handlers handlers = {on_frame, on_ended, on_drained, on_closed};
    struct connection *connection = xcalloc(1, sizeof *connection);
    uv_pipe_t *pipe = &connection->channel.pipe;
    int fd;

    connection->server = server;
    channel_init(&connection->channel, &server->loop, FRAME_REQUEST_MAX, &handlers);
    subscriber_init(&connection->subscriber, &connection->channel);
    LIST_INSERT_HEAD(&server->connections, connection, link);
    server->connection_count++;
    if (uv_accept(listener, (uv_stream_t *)pipe) == 0 && uv_fileno((uv_handle_t *)pipe, &fd) == 0 &&
        socket_peer(fd, &connection->uid))
        channel_hold(&connection->channel, false);
    else
        channel_close(&connection->channel);
}

void connections_close(struct server *server)
{
    for (struct connection *each = LIST_FIRST(&server->connections); each; each = LIST_NEXT(each, link))
        channel_close(&each->channel);
}
