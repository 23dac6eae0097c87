/* caller.h - someone who makes calls, whatever carries them: a Unix socket, or HTTP.
 *
 * A front end embeds a caller, hands it Requests (calls.h), and gets Responses back: answers and events alike.
 * Its jobs go on without it. Loop thread only.
 */
#pragma once

#include "jobs/child.h"
#include "jobs/events.h"
#include "server/server.h"

struct caller;

/* None of these may call caller_close or calls_handle before it returns, except where it says so. */
struct caller_handlers {
    /* The response lasts only for the call. It may be held back until `flush`, which is optional. */
    void (*send)(struct caller *caller, const Drift__Response *response);
    void (*flush)(struct caller *caller);
    /* While this is true no event is sent. Call caller_catch_up when it no longer is. */
    bool (*is_congested)(const struct caller *caller);
    /* It is past a limit: tell it `reason` if possible, and close it soon. */
    void (*drop)(struct caller *caller, const char *reason);
    /* Optional: a call that waited for the store is answered. This one may make more calls. */
    void (*call_ended)(struct caller *caller);
    /* After caller_close, and perhaps within it: the memory may now be freed. */
    void (*released)(struct caller *caller);
    /* Handles the call `login`. NULL for a front end that never makes it, as HTTP, whose callers have logged in. */
    void (*log_in)(struct caller *caller, const Drift__Request *request);
};

struct caller {
    struct server *server;
    struct identity *identity; /* From the kernel, or from a token that it vouched for. Never from a message. */
    struct account *account;
    const struct caller_handlers *handlers;
    struct subscriber subscriber;
    unsigned pending_calls; /* Those that wait for the store. They keep this struct alive. */
    bool closed;

    bool follows_all;
    uint64_t follow_request_id;
    LIST_ENTRY(caller) of_followers;
};

/* Takes a reference to the identity. It counts as one of the user's connections until caller_close. */
void caller_init(struct caller *caller, struct server *server, struct identity *identity,
                 const struct caller_handlers *handlers);
/* Whether to serve a new caller: ERROR_CODE_UNSPECIFIED, or why not. */
Drift__ErrorCode caller_admit(const struct caller *caller, struct error *err);
/* Nothing is sent after this. */
void caller_close(struct caller *caller);
void caller_catch_up(struct caller *caller);

/* A runner outside the queue, with the caller's own rights to files and the daemon's limits; NULL if they may not have
 * one. It does not depend on the caller afterwards. Whoever starts these must bound their number, and kill them when
 * the server stops. `timeout_ms` may be 0. */
struct child *caller_start_runner(const struct caller *caller, const Drift__Assignment *assignment, unsigned timeout_ms,
                                  const struct child_handlers *handlers, void *context, struct error *err);

/* The rest is for the handlers of calls. `answer` is the member of Response that `which` names. */
void caller_answer(struct caller *caller, uint64_t request_id, Drift__Response__AnswerCase which,
                   ProtobufCMessage *answer);
void caller_answer_done(struct caller *caller, uint64_t request_id);
void caller_refuse(struct caller *caller, uint64_t request_id, Drift__ErrorCode code, const char *text);
/* These bracket a call that is answered later. The second may release the caller. */
void caller_begin_call(struct caller *caller);
void caller_end_call(struct caller *caller);
