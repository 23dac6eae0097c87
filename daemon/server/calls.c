#include "server/calls.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "jobs/log.h"
#include "proto/frame.h"
#include "server/access.h"
#include "server/history_calls.h"
#include "server/job_calls.h"

static void handle_hello(struct caller *caller, const Drift__Request *request)
{
    const struct server *server = caller->server;
    Drift__Hello hello = DRIFT__HELLO__INIT;

    hello.protocol = PROTOCOL_VERSION;
    hello.version = DRIFT_VERSION;
    hello.built_ms = server->built_ms;
    hello.on_demand = server->invocation->on_demand;
    caller_answer(caller, request->id, DRIFT__RESPONSE__ANSWER_HELLO, &hello.base);
}

static Drift__UserStatus describe_user(const struct account *account)
{
    Drift__UserStatus user = DRIFT__USER_STATUS__INIT;

    user.uid = account->uid;
    user.threads = account->threads;
    user.running_jobs = account->counts[PHASE_WORKING];
    user.waiting_jobs = account->counts[PHASE_WAITING] + account->counts[PHASE_RESUMING];
    user.queued_jobs = account->counts[PHASE_QUEUED];
    user.connections = account->connections;
    return user;
}

static int compare_users(const void *one, const void *other)
{
    uid_t first = ((const Drift__UserStatus *)one)->uid, second = ((const Drift__UserStatus *)other)->uid;

    return (first > second) - (first < second);
}

static void handle_daemon_status(struct caller *caller, const Drift__Request *request)
{
    const struct server *server = caller->server;
    uid_t scope = access_scope(server->config, caller->identity);
    Drift__DaemonStatus status = DRIFT__DAEMON_STATUS__INIT;
    VECTOR(Drift__UserStatus) users = {0};
    const struct account *account;

    status.pid = (uint32_t)getpid();
    status.version = DRIFT_VERSION;
    status.socket = bytes_from(server->socket);
    status.state_dir = bytes_from(server->files->state_dir);
    status.started_ms = server->started_ms;
    status.on_demand = server->invocation->on_demand;
    status.shared = server->config->shared;
    status.threads = server->config->limits.threads;
    status.connections = server->connection_count;
    LIST_FOREACH (account, &server->queue.scheduler.accounts, link) {
        Drift__UserStatus user = describe_user(account);

        status.threads_in_use += user.threads;
        status.running_jobs += user.running_jobs;
        status.waiting_jobs += user.waiting_jobs;
        status.queued_jobs += user.queued_jobs;
        if (scope == ANY_USER || scope == account->uid)
            VECTOR_PUSH(users, user);
    }
    if (users.count)
        qsort(users.items, users.count, sizeof *users.items, compare_users);
    status.users = xcalloc(users.count, sizeof *status.users);
    for (; status.n_users < users.count; status.n_users++)
        status.users[status.n_users] = &users.items[status.n_users];
    caller_answer(caller, request->id, DRIFT__RESPONSE__ANSWER_DAEMON, &status.base);
    free(status.users);
    free(users.items);
}

static void pass_on_login(struct caller *caller, const Drift__Request *request)
{
    assert(caller->handlers->log_in);
    caller->handlers->log_in(caller, request);
}

static void handle_stop(struct caller *caller, const Drift__Request *request)
{
    struct server *server = caller->server;

    if (!access_is_admin(server->config, caller->identity)) {
        caller_refuse(
            caller, request->id, DRIFT__ERROR_CODE__ERROR_CODE_DENIED,
            "only an administrator may stop the shared service; `drift --private daemon stop` stops your own daemon");
    } else if (request->stop->only_if_idle && !queue_is_idle(&server->queue)) {
        caller_refuse(caller, request->id, DRIFT__ERROR_CODE__ERROR_CODE_BUSY, "the daemon has unfinished jobs");
    } else {
        caller_answer_done(caller, request->id);
        log_user_line(caller->identity->uid, "stopping: %s",
                      request->stop->only_if_idle ? "a client replaces it" : "a client asked for it");
        server->stopped_by = caller;
        server->stop(server, NULL);
    }
}

void calls_handle(struct caller *caller, const Drift__Request *request)
{
    static void (*const handlers[])(struct caller * caller, const Drift__Request *request) = {
        [DRIFT__REQUEST__CALL_HELLO] = handle_hello,
        [DRIFT__REQUEST__CALL_SUBMIT] = handle_submit,
        [DRIFT__REQUEST__CALL_STATUS] = handle_status,
        [DRIFT__REQUEST__CALL_LIST] = handle_list,
        [DRIFT__REQUEST__CALL_CANCEL] = handle_cancel,
        [DRIFT__REQUEST__CALL_SUBSCRIBE] = handle_subscribe,
        [DRIFT__REQUEST__CALL_DAEMON_STATUS] = handle_daemon_status,
        [DRIFT__REQUEST__CALL_STOP] = handle_stop,
        [DRIFT__REQUEST__CALL_LOGIN] = pass_on_login,
        [DRIFT__REQUEST__CALL_PERF_HISTORY] = handle_perf_history,
    };
    struct error err;

    if (!access_may_connect(caller->server->config, caller->identity, &err))
        caller_refuse(caller, request->id, DRIFT__ERROR_CODE__ERROR_CODE_DENIED, err.text);
    else if ((size_t)request->call_case < ARRAY_LEN(handlers) && handlers[request->call_case])
        handlers[request->call_case](caller, request);
    else
        caller_refuse(caller, request->id, DRIFT__ERROR_CODE__ERROR_CODE_UNSUPPORTED,
                      "driftd " DRIFT_VERSION " does not know this call");
}
