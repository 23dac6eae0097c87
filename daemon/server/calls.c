#include "server/calls.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum { KEY_MAX = 64, LIST_USUAL = 50, LIST_MAX = 1000, WATCHES_MAX = 1 << 16 };

/* A request on its way to an answer. */
struct call {
    struct connection *connection;
    uint64_t request_id, job_id;
    bool subscribe, cancel;
    bool answers_with_job; /* Else with `done`. */
};

static struct call *defer(struct call call)
{
    struct call *deferred = xmalloc(sizeof *deferred);

    *deferred = call;
    connection_begin_call(call.connection);
    return deferred;
}

static void finish(struct call *deferred)
{
    connection_end_call(deferred->connection);
    free(deferred);
}

static void refuse(const struct call *call, Drift__ErrorCode code, const char *text)
{
    connection_refuse(call->connection, call->request_id, code, text);
}

static void answer_done(const struct call *call)
{
    Drift__Empty done = DRIFT__EMPTY__INIT;

    connection_answer(call->connection, call->request_id, DRIFT__RESPONSE__ANSWER_DONE, &done.base);
}

static void answer_about(const struct call *call, Drift__Job *record)
{
    if (call->answers_with_job)
        connection_answer(call->connection, call->request_id, DRIFT__RESPONSE__ANSWER_JOB, &record->base);
    else
        answer_done(call);
}

static struct job *find_job(const struct call *call, uint64_t id)
{
    return queue_find(&call->connection->server->queue, call->connection->uid, id);
}

static void answer_from_memory(const struct call *call, struct job *job)
{
    Drift__Job view = job_view(job, job->state);

    answer_about(call, &view);
    if (call->subscribe)
        subscriber_watch(&call->connection->subscriber, job, call->request_id);
}

static void on_job_read(void *context, const struct store_answer *answer)
{
    struct call *call = context;
    struct job *job = find_job(call, call->job_id);
    struct error err;

    if (job) {
        answer_from_memory(call, job);
    } else if (answer->problem) {
        refuse(call, DRIFT__ERROR_CODE__ERROR_CODE_STORAGE, answer->problem);
    } else if (answer->job_count) {
        answer_about(call, answer->jobs[0]);
        if (call->subscribe)
            subscriber_send_record(&call->connection->subscriber, answer->jobs[0], call->request_id);
    } else {
        error_set(&err, "there is no job %" PRIu64, call->job_id);
        refuse(call, DRIFT__ERROR_CODE__ERROR_CODE_NOT_FOUND, err.text);
    }
    finish(call);
}

static void answer_about_job(struct call call)
{
    struct job *job = find_job(&call, call.job_id);

    if (job && call.cancel)
        queue_cancel(job);
    /* The store answers in order, so a cancel that goes through it is answered once it is on disk. */
    if (job && !call.cancel)
        answer_from_memory(&call, job);
    else
        store_get(call.connection->server->store, call.connection->uid, call.job_id, on_job_read, defer(call));
}

static void handle_hello(struct call call, const Drift__Request *request)
{
    const struct server *server = call.connection->server;
    Drift__Hello hello = DRIFT__HELLO__INIT;

    hello.protocol = PROTOCOL_VERSION;
    hello.version = DRIFT_VERSION;
    hello.built_ms = server->built_ms;
    hello.on_demand = server->on_demand;
    connection_answer(call.connection, request->id, DRIFT__RESPONSE__ANSWER_HELLO, &hello.base);
}

static bool holds_nul(struct str bytes)
{
    return bytes.len && memchr(bytes.data, '\0', bytes.len);
}

static bool is_job_variable(struct str assignment)
{
    size_t end = str_find(assignment, STR("="));

    for (const char *const *name = job_variables; *name && end != STR_NOT_FOUND; name++) {
        if (str_equal(str_slice(assignment, 0, end), str_from(*name)))
            return true;
    }
    return false;
}

static bool check_fields(const Drift__Submit *submit, struct error *err)
{
    if (!job_request_kind(submit->request))
        return error_set(err, "the request names no kind of job");
    const Drift__Environment *environment = submit->request->environment;

    if (strlen(submit->key) > KEY_MAX || !message_strings_are_utf8(&submit->base))
        return error_set(err, "the key is over %d bytes, or a string is not UTF-8", KEY_MAX);
    if (message_any_bytes(&submit->base, holds_nul))
        return error_set(err, "a path holds a NUL byte");
    if (!environment || !str_starts_with(bytes_str(environment->working_dir), STR("/")))
        return error_set(err, "environment.working_dir must be an absolute path");
    if (environment->mask_case && environment->umask > 0777)
        return error_set(err, "environment.umask is over 0777");
    for (size_t i = 0; i < environment->n_variables; i++) {
        if (!is_job_variable(bytes_str(environment->variables[i])))
            return error_set(err, "environment.variables[%zu] is not one that a job takes", i);
    }
    return true;
}

Drift__ErrorCode calls_check_submit(const Drift__Submit *submit, struct error *err)
{
    /* Ignoring an option would give a result that the user did not ask for. */
    if (message_has_unknown_fields(&submit->base)) {
        error_set(err, "the job has a kind or an option that driftd " DRIFT_VERSION " does not know");
        return DRIFT__ERROR_CODE__ERROR_CODE_UNSUPPORTED;
    }
    return check_fields(submit, err) ? DRIFT__ERROR_CODE__ERROR_CODE_UNSPECIFIED
                                     : DRIFT__ERROR_CODE__ERROR_CODE_INVALID;
}

static void tell_followers(struct server *server, struct job *job)
{
    for (struct connection *each = LIST_FIRST(&server->connections); each; each = LIST_NEXT(each, link)) {
        if (each->follows_all && each->uid == job->uid)
            subscriber_watch(&each->subscriber, job, each->follow_request_id);
    }
}

static void on_job_added(void *context, struct job *job, const struct store_answer *answer)
{
    struct call *call = context;

    call->job_id = answer->id;
    if (job) {
        answer_from_memory(call, job);
        tell_followers(call->connection->server, job);
    } else if (answer->problem) {
        refuse(call, DRIFT__ERROR_CODE__ERROR_CODE_STORAGE, answer->problem);
    } else {
        answer_about_job(*call);
    }
    finish(call);
}

static void handle_submit(struct call call, const Drift__Request *request)
{
    struct connection *connection = call.connection;
    struct error err;
    Drift__ErrorCode code = calls_check_submit(request->submit, &err);

    if (code) {
        refuse(&call, code, err.text);
        return;
    }
    struct call *deferred = xmalloc(sizeof *deferred);
    *deferred = call;
    deferred->subscribe = request->submit->subscribe;
    if (queue_submit(&connection->server->queue, connection->uid, request->submit, on_job_added, deferred, &err)) {
        connection_begin_call(connection);
    } else {
        refuse(&call, DRIFT__ERROR_CODE__ERROR_CODE_BUSY, err.text);
        free(deferred);
    }
}

static void handle_status(struct call call, const Drift__Request *request)
{
    call.job_id = request->status->id;
    answer_about_job(call);
}

static void handle_cancel(struct call call, const Drift__Request *request)
{
    call.job_id = request->cancel->id;
    call.cancel = true;
    answer_about_job(call);
}

static void answer_with_list(const struct call *call, const struct store_answer *answer)
{
    Drift__Job *views = xcalloc(answer->job_count, sizeof *views);
    Drift__JobList list = DRIFT__JOB_LIST__INIT;

    list.jobs = xcalloc(answer->job_count, sizeof *list.jobs);
    list.n_jobs = answer->job_count;
    list.more = answer->more;
    for (size_t i = 0; i < list.n_jobs; i++) {
        const struct job *job = find_job(call, answer->jobs[i]->id);

        views[i] = job ? job_view(job, job->state) : *answer->jobs[i];
        views[i].n_units = views[i].n_messages = 0;
        list.jobs[i] = &views[i];
    }
    connection_answer(call->connection, call->request_id, DRIFT__RESPONSE__ANSWER_JOBS, &list.base);
    free(list.jobs);
    free(views);
}

static void on_listed(void *context, const struct store_answer *answer)
{
    if (answer->problem)
        refuse(context, DRIFT__ERROR_CODE__ERROR_CODE_STORAGE, answer->problem);
    else
        answer_with_list(context, answer);
    finish(context);
}

static void handle_list(struct call call, const Drift__Request *request)
{
    unsigned limit = request->list->limit ? MIN(request->list->limit, LIST_MAX) : LIST_USUAL;

    store_list(call.connection->server->store, call.connection->uid, request->list->before_id, limit, on_listed,
               defer(call));
}

static void follow_all(const struct call *call)
{
    struct connection *connection = call->connection;
    const struct queue *queue = &connection->server->queue;

    connection->follows_all = true;
    connection->follow_request_id = call->request_id;
    answer_done(call);
    for (size_t i = 0; i < queue->jobs.count; i++) {
        if (queue->jobs.items[i]->uid == connection->uid)
            subscriber_watch(&connection->subscriber, queue->jobs.items[i], call->request_id);
    }
}

static void handle_subscribe(struct call call, const Drift__Request *request)
{
    call.job_id = request->subscribe->job_id;
    call.subscribe = true;
    call.answers_with_job = false;
    if (call.connection->subscriber.watch_count >= WATCHES_MAX)
        refuse(&call, DRIFT__ERROR_CODE__ERROR_CODE_BUSY, "this connection has too many subscriptions");
    else if (call.job_id)
        answer_about_job(call);
    else if (call.connection->follows_all)
        refuse(&call, DRIFT__ERROR_CODE__ERROR_CODE_INVALID, "this connection is subscribed to all jobs already");
    else
        follow_all(&call);
}

static void handle_daemon_status(struct call call, const Drift__Request *request)
{
    const struct server *server = call.connection->server;
    Drift__DaemonStatus status = DRIFT__DAEMON_STATUS__INIT;

    status.pid = (uint32_t)getpid();
    status.version = DRIFT_VERSION;
    status.socket = bytes_from(server->socket);
    status.state_dir = bytes_from(server->premises->state_dir);
    status.started_ms = server->started_ms;
    status.on_demand = server->on_demand;
    status.threads = server->queue.limits.threads;
    status.running_jobs = server->queue.running;
    status.queued_jobs = server->queue.queued;
    status.connections = server->connection_count;
    connection_answer(call.connection, request->id, DRIFT__RESPONSE__ANSWER_DAEMON, &status.base);
}

static void handle_stop(struct call call, const Drift__Request *request)
{
    struct server *server = call.connection->server;
    int fd;

    if (request->stop->only_if_idle && !queue_is_idle(&server->queue)) {
        refuse(&call, DRIFT__ERROR_CODE__ERROR_CODE_BUSY, "the daemon has unfinished jobs");
        return;
    }
    answer_done(&call);
    /* The copy stays open until the process ends, which is how the caller learns that it has. */
    if (uv_fileno((uv_handle_t *)&call.connection->channel.pipe, &fd) == 0)
        fcntl(fd, F_DUPFD_CLOEXEC, 0);
    server_stop(server, request->stop->only_if_idle ? "a client replaces it" : "a client asked for it");
}

void calls_handle(struct connection *connection, const Drift__Request *request)
{
    static void (*const handlers[])(struct call call, const Drift__Request *request) = {
        [DRIFT__REQUEST__CALL_HELLO] = handle_hello,
        [DRIFT__REQUEST__CALL_SUBMIT] = handle_submit,
        [DRIFT__REQUEST__CALL_STATUS] = handle_status,
        [DRIFT__REQUEST__CALL_LIST] = handle_list,
        [DRIFT__REQUEST__CALL_CANCEL] = handle_cancel,
        [DRIFT__REQUEST__CALL_SUBSCRIBE] = handle_subscribe,
        [DRIFT__REQUEST__CALL_DAEMON_STATUS] = handle_daemon_status,
        [DRIFT__REQUEST__CALL_STOP] = handle_stop,
    };
    struct call call = {.connection = connection, .request_id = request->id, .answers_with_job = true};

    if ((size_t)request->call_case < ARRAY_LEN(handlers) && handlers[request->call_case])
        handlers[request->call_case](call, request);
    else
        refuse(&call, DRIFT__ERROR_CODE__ERROR_CODE_UNSUPPORTED, "driftd " DRIFT_VERSION " does not know this call");
}
