/* connection.h - one client of the daemon. Its jobs go on without it. Loop thread only. */
#pragma once

#include "jobs/events.h"
#include "server/server.h"

struct connection {
    struct server *server;
    LIST_ENTRY(connection) link;
    struct channel channel;
    struct subscriber subscriber;
    uid_t uid;              /* From the kernel, never from a message. */
    unsigned pending_calls; /* Those that wait for the store. They keep this struct alive. */
    bool closed;

    bool follows_all;
    uint64_t follow_request_id;
};

void connection_accept(struct server *server, uv_stream_t *listener);
void connections_close(struct server *server);

/* Bracket a call that is answered later. A client with many such calls is not read until some have ended. */
void connection_begin_call(struct connection *connection);
void connection_end_call(struct connection *connection);

/* `answer` is the member of Response that `which` names. */
void connection_answer(struct connection *connection, uint64_t request_id, Drift__Response__AnswerCase which,
                       ProtobufCMessage *answer);
void connection_refuse(struct connection *connection, uint64_t request_id, Drift__ErrorCode code, const char *text);
