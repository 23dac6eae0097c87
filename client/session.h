/* session.h - the connection to a daemon: choosing one, starting it, and calling it.
 *
 * Once a session has chosen a daemon it keeps to that one, since a job's id means nothing to another.
 */
#pragma once

#include "client/flags.h"
#include "proto/frame.h"
#include "proto/message.h"

struct session {
    const char *socket; /* NULL for the private daemon. */
    bool may_use_system;
    char *state_dir;
    int fd; /* -1 while there is no connection. */
    struct frame_reader reader;
    uint64_t last_id;
};

/* Reads --socket, --private and $DRIFT_SOCKET. It does not connect yet. */
void session_init(struct session *session, const struct arguments *arguments);
void session_fini(struct session *session);

/* Starts the private daemon if that is the one and it is not running, and replaces it if it is older and idle. */
bool session_connect(struct session *session, struct error *err);
/* Starts nothing. If no private daemon runs, it succeeds with fd still -1. */
bool session_connect_if_running(struct session *session, struct error *err);

/* After a failure of the next two, fd is -1 if the cause is that the daemon went away. */

/* Gives the request an id. */
bool session_send(struct session *session, Drift__Request *request, struct error *err);
/* The next response, for message_free. NULL on failure, which an Error from the daemon is too. If none comes in
 * `timeout_ms`, or a signal does, then err->errno_value is EAGAIN. */
Drift__Response *session_receive(struct session *session, int timeout_ms, struct error *err);

/* One request and its answer, which must be of the `expected` kind. Connects as needed, and asks again if the daemon
 * goes away meanwhile, so the request must be safe to repeat. */
Drift__Response *session_call(struct session *session, Drift__Request *request, Drift__Response__AnswerCase expected,
                              struct error *err);

/* The same for CALL_STATUS or CALL_CANCEL, which are answered with the job. */
Drift__Response *session_ask_about(struct session *session, Drift__Request__CallCase call, uint64_t job,
                                   struct error *err);

/* Stops the daemon, and waits until it has gone. */
bool session_stop_daemon(struct session *session, bool only_if_idle, struct error *err);
