#include "server/caller.h"

#include <stdlib.h>

#include "server/access.h"

static void put(struct subscriber *subscriber, const Drift__Response *response)
{
    struct caller *caller = CONTAINER_OF(subscriber, struct caller, subscriber);

    if (!caller->closed)
        caller->handlers->send(caller, response);
}

static void flush(struct subscriber *subscriber)
{
    struct caller *caller = CONTAINER_OF(subscriber, struct caller, subscriber);

    if (!caller->closed && caller->handlers->flush)
        caller->handlers->flush(caller);
}

static bool is_congested(const struct subscriber *subscriber)
{
    const struct caller *caller = CONTAINER_OF(subscriber, struct caller, subscriber);

    return caller->closed || caller->handlers->is_congested(caller);
}

static void drop(struct subscriber *subscriber, const char *reason)
{
    struct caller *caller = CONTAINER_OF(subscriber, struct caller, subscriber);

    if (!caller->closed)
        caller->handlers->drop(caller, reason);
}

void caller_init(struct caller *caller, struct server *server, struct identity *identity,
                 const struct caller_handlers *handlers)
{
    static const struct subscriber_handlers events = {put, flush, is_congested, drop};

    *caller = (struct caller){.server = server, .identity = identity_retain(identity), .handlers = handlers};
    caller->account = account_acquire(&server->queue.scheduler, identity->uid);
    caller->account->connections++;
    server->connection_count++;
    subscriber_init(&caller->subscriber, &server->dispatcher, caller->account, &events);
}

Drift__ErrorCode caller_admit(const struct caller *caller, struct error *err)
{
    const struct config *config = caller->server->config;

    if (!access_may_connect(config, caller->identity, err))
        return DRIFT__ERROR_CODE__ERROR_CODE_DENIED;
    if (caller->account->connections <= config->limits.max_connections_per_user)
        return DRIFT__ERROR_CODE__ERROR_CODE_UNSPECIFIED;
    error_set(err, "you have too many connections: max_connections_per_user is %u",
              config->limits.max_connections_per_user);
    return DRIFT__ERROR_CODE__ERROR_CODE_BUSY;
}

static void release(struct caller *caller)
{
    if (caller->follows_all)
        LIST_REMOVE(caller, of_followers);
    subscriber_fini(&caller->subscriber);
    account_release(caller->account);
    identity_release(caller->identity);
    caller->handlers->released(caller);
}

void caller_close(struct caller *caller)
{
    struct server *server = caller->server;

    caller->closed = true;
    caller->account->connections--;
    server->connection_count--;
    server->last_busy_ms = uv_now(&server->loop);
    if (!caller->pending_calls)
        release(caller);
}

void caller_catch_up(struct caller *caller)
{
    subscriber_catch_up(&caller->subscriber);
}

struct child *caller_start_runner(const struct caller *caller, const Drift__Assignment *assignment, unsigned timeout_ms,
                                  const struct child_handlers *handlers, void *context, struct error *err)
{
    struct server *server = caller->server;
    struct child_plan plan = {caller->identity, *assignment, &server->config->limits, timeout_ms, handlers, context};

    return access_may_run(server->config, caller->identity, err) ? child_start(&server->launcher, plan) : NULL;
}

void caller_answer(struct caller *caller, uint64_t request_id, Drift__Response__AnswerCase which,
                   ProtobufCMessage *answer)
{
    Drift__Response response = DRIFT__RESPONSE__INIT;

    response.id = request_id;
    response.answer_case = which;
    response.done = (Drift__Empty *)answer; /* The members of the union are all pointers to messages. */
    put(&caller->subscriber, &response);
    flush(&caller->subscriber);
}

void caller_answer_done(struct caller *caller, uint64_t request_id)
{
    Drift__Empty done = DRIFT__EMPTY__INIT;

    caller_answer(caller, request_id, DRIFT__RESPONSE__ANSWER_DONE, &done.base);
}

void caller_refuse(struct caller *caller, uint64_t request_id, Drift__ErrorCode code, const char *text)
{
    Drift__Error error = DRIFT__ERROR__INIT;

    error.code = code;
    error.text = message_string(text, ERROR_TEXT_MAX);
    caller_answer(caller, request_id, DRIFT__RESPONSE__ANSWER_ERROR, &error.base);
    free(error.text);
}

void caller_begin_call(struct caller *caller)
{
    caller->pending_calls++;
}

void caller_end_call(struct caller *caller)
{
    caller->pending_calls--;
    if (caller->closed && !caller->pending_calls)
        release(caller);
    else if (!caller->closed && caller->handlers->call_ended)
        caller->handlers->call_ended(caller);
}
