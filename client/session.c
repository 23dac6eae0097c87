#include "client/session.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "client/launch.h"
#include "client/output.h"
#include "proto/places.h"

enum { ANSWER_TIMEOUT_MS = 30000, START_TIMEOUT_MS = 20000, RETRY_PAUSE_MAX_MS = 200, CALL_ATTEMPTS = 3 };

void session_init(struct session *session, const struct arguments *arguments)
{
    const char *variable = getenv("DRIFT_SOCKET"), *flag = argument(arguments, "--socket");

    *session = (struct session){.fd = -1, .reader.limit = FRAME_RESPONSE_MAX};
    if (argument(arguments, "--private"))
        return;
    session->socket = flag ? flag : variable && variable[0] ? variable : NULL;
    session->may_use_system = !session->socket;
}

static void disconnect(struct session *session)
{
    if (session->fd >= 0)
        close(session->fd);
    session->fd = -1;
    frame_reader_free(&session->reader);
}

void session_fini(struct session *session)
{
    disconnect(session);
    free(session->state_dir);
}

static bool lose_daemon(struct session *session, struct error *err)
{
    disconnect(session);
    return error_set(err, "the daemon went away");
}

bool session_send(struct session *session, Drift__Request *request, struct error *err)
{
    request->id = ++session->last_id;
    /* A daemon that has closed the connection may have said why, so it is the next read that fails. */
    return frame_send(session->fd, &request->base) || errno == ECONNRESET || lose_daemon(session, err);
}

static bool read_more(struct session *session, int timeout_ms, struct error *err)
{
    struct pollfd socket = {.fd = session->fd, .events = POLLIN};

    if (poll(&socket, 1, timeout_ms) > 0)
        return frame_reader_fill(&session->reader, session->fd) || lose_daemon(session, err);
    error_set(err, "the daemon does not answer");
    err->errno_value = EAGAIN;
    return false;
}

Drift__Response *session_receive(struct session *session, int timeout_ms, struct error *err)
{
    enum frame_status status;
    struct str frame;

    while ((status = frame_reader_next(&session->reader, &frame, err)) == FRAME_INCOMPLETE) {
        if (!read_more(session, timeout_ms, err))
            return NULL;
    }
    Drift__Response *response = status == FRAME_READY ? message_unpack(&drift__response__descriptor, frame) : NULL;
    if (response && response->answer_case != DRIFT__RESPONSE__ANSWER_ERROR)
        return response;
    error_set(err, "%s", response ? response->error->text : "what answers on the socket is not driftd");
    message_free(response);
    return NULL;
}

static Drift__Response *ask(struct session *session, Drift__Request *request, Drift__Response__AnswerCase expected,
                            struct error *err)
{
    int64_t deadline = clock_ms(CLOCK_MONOTONIC) + ANSWER_TIMEOUT_MS;
    Drift__Response *response = NULL;

    if (!session_send(session, request, err))
        return NULL;
    do
        response = session_receive(session, ANSWER_TIMEOUT_MS, err);
    while (!response && err->errno_value == EAGAIN && clock_ms(CLOCK_MONOTONIC) < deadline);
    if (!response || (response->id == request->id && response->answer_case == expected))
        return response;
    error_set(err, "the daemon gave an answer that does not fit the request");
    message_free(response);
    return NULL;
}

bool session_stop_daemon(struct session *session, bool only_if_idle, struct error *err)
{
    Drift__Request request = DRIFT__REQUEST__INIT;
    Drift__Stop stop = DRIFT__STOP__INIT;

    stop.only_if_idle = only_if_idle;
    request.call_case = DRIFT__REQUEST__CALL_STOP;
    request.stop = &stop;
    Drift__Response *response = ask(session, &request, DRIFT__RESPONSE__ANSWER_DONE, err);
    if (response)
        message_free(session_receive(session, ANSWER_TIMEOUT_MS, err));
    message_free(response);
    return session->fd < 0;
}

static bool is_outdated(const Drift__Hello *daemon)
{
    int order = strverscmp(DRIFT_VERSION, daemon->version);

    return daemon->on_demand && (order > 0 || (order == 0 && launch_built_ms() > daemon->built_ms));
}

/* With `may_replace`, an outdated daemon is asked to leave, which ends like any other loss of it. */
static bool greet(struct session *session, bool may_replace, struct error *err)
{
    Drift__Request request = DRIFT__REQUEST__INIT;
    Drift__Hello hello = DRIFT__HELLO__INIT;

    hello.protocol = PROTOCOL_VERSION;
    hello.version = DRIFT_VERSION;
    request.call_case = DRIFT__REQUEST__CALL_HELLO;
    request.hello = &hello;
    Drift__Response *response = ask(session, &request, DRIFT__RESPONSE__ANSWER_HELLO, err);
    if (!response)
        return false;
    const Drift__Hello *daemon = response->hello;
    bool replaced = may_replace && is_outdated(daemon) && session_stop_daemon(session, true, err);
    bool ok = !replaced && (daemon->protocol == PROTOCOL_VERSION ||
                            error_set(err, "driftd %s speaks protocol %u, and drift " DRIFT_VERSION " speaks %d",
                                      daemon->version, daemon->protocol, PROTOCOL_VERSION));
    message_free(response);
    return ok;
}

static bool choose_daemon(struct session *session, struct error *err)
{
    bool has_no_home;

    if (session->may_use_system) {
        session->may_use_system = false;
        session->fd = socket_connect(SYSTEM_SOCKET, err);
        session->socket = session->fd >= 0 ? SYSTEM_SOCKET : NULL;
    }
    if (session->socket || session->state_dir)
        return true;
    session->state_dir = place_state_folder(&has_no_home, err);
    if (session->state_dir && has_no_home)
        notice("the home folder cannot be written, so jobs are kept in %s, which may not outlast a logout",
               session->state_dir);
    return session->state_dir != NULL;
}

static bool connect_to_socket(struct session *session, struct error *err)
{
    if (session->fd < 0)
        session->fd = socket_connect(session->socket, err);
    return session->fd >= 0 && greet(session, false, err);
}

/* A temporary folder that was cleared can be made again by anyone, so the listener must prove to be the user. */
static bool reach_private(struct session *session)
{
    char *socket = launch_find_socket(session->state_dir);
    struct error ignored;
    uid_t uid;

    session->fd = socket ? socket_connect(socket, &ignored) : -1;
    free(socket);
    if (session->fd >= 0 && !(socket_peer(session->fd, &uid) && uid == geteuid()))
        disconnect(session);
    return session->fd >= 0;
}

static bool connect_to_private(struct session *session, struct error *err)
{
    int64_t deadline = clock_ms(CLOCK_MONOTONIC) + START_TIMEOUT_MS;
    bool launched = false;

    for (int pause_ms = 2; clock_ms(CLOCK_MONOTONIC) < deadline;) {
        if (reach_private(session)) {
            if (greet(session, !launched, err))
                return true;
            if (session->fd >= 0)
                return false;
        }
        enum launch_result result = launch_daemon(session->state_dir, err);
        if (result == LAUNCH_FAILED)
            return false;
        launched = true;
        if (result == LAUNCH_LOCKED) {
            poll(NULL, 0, pause_ms);
            pause_ms = MIN(pause_ms * 2, RETRY_PAUSE_MAX_MS);
        }
    }
    return error_set(err, "a driftd holds %s but cannot be reached: see " STATE_LOG_NAME " there", session->state_dir);
}

bool session_connect(struct session *session, struct error *err)
{
    disconnect(session);
    return choose_daemon(session, err) &&
           (session->socket ? connect_to_socket(session, err) : connect_to_private(session, err));
}

bool session_connect_if_running(struct session *session, struct error *err)
{
    int64_t deadline = clock_ms(CLOCK_MONOTONIC) + START_TIMEOUT_MS;

    if (!choose_daemon(session, err))
        return false;
    if (session->socket)
        return connect_to_socket(session, err);
    while (!reach_private(session) && launch_is_locked(session->state_dir) && clock_ms(CLOCK_MONOTONIC) < deadline)
        poll(NULL, 0, RETRY_PAUSE_MAX_MS / 10);
    return session->fd < 0 || greet(session, false, err) || session->fd < 0;
}

Drift__Response *session_call(struct session *session, Drift__Request *request, Drift__Response__AnswerCase expected,
                              struct error *err)
{
    for (int attempt = 0; attempt < CALL_ATTEMPTS && (session->fd >= 0 || session_connect(session, err)); attempt++) {
        Drift__Response *response = ask(session, request, expected, err);

        if (response || session->fd >= 0)
            return response;
    }
    return NULL;
}

Drift__Response *session_ask_about(struct session *session, Drift__Request__CallCase call, uint64_t job,
                                   struct error *err)
{
    Drift__Request request = DRIFT__REQUEST__INIT;
    Drift__JobId id = DRIFT__JOB_ID__INIT;

    id.id = job;
    request.call_case = call;
    request.status = &id;
    return session_call(session, &request, DRIFT__RESPONSE__ANSWER_JOB, err);
}
