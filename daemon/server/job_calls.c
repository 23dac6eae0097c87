#include "server/job_calls.h"

#include <inttypes.h>
#include <stdlib.h>

#include "jobs/log.h"
#include "server/access.h"
#include "server/submit_check.h"

enum { LIST_USUAL = 50, LIST_MAX = 1000, USER_LISTS_MAX = 64, USER_READS_MAX = 8 };

/* A request on its way to an answer. */
struct pending_call {
    struct caller *caller;
    uint64_t request_id, job_id;
    bool subscribe, cancel;
    bool answers_with_done;          /* Else with the job. */
    STAILQ_ENTRY(pending_call) link; /* In its account's unread. */
};

static struct pending_call *defer(struct pending_call call)
{
    struct pending_call *deferred = xmalloc(sizeof *deferred);

    *deferred = call;
    caller_begin_call(call.caller);
    return deferred;
}

static void finish(struct pending_call *deferred)
{
    caller_end_call(deferred->caller);
    free(deferred);
}

static void refuse(const struct pending_call *call, Drift__ErrorCode code, const char *text)
{
    caller_refuse(call->caller, call->request_id, code, text);
}

static void answer_about(const struct pending_call *call, Drift__Job *record)
{
    if (call->answers_with_done)
        caller_answer_done(call->caller, call->request_id);
    else
        caller_answer(call->caller, call->request_id, DRIFT__RESPONSE__ANSWER_JOB, &record->base);
}

static uid_t scope_of(const struct caller *caller)
{
    return access_scope(caller->server->config, caller->identity);
}

static struct job *find_job(const struct pending_call *call, uint64_t id)
{
    return queue_find(&call->caller->server->queue, scope_of(call->caller), id);
}

static void answer_from_memory(const struct pending_call *call, struct job *job)
{
    Drift__Job view = job_view(job, job->state);

    answer_about(call, &view);
    if (call->subscribe) {
        subscriber_watch(&call->caller->subscriber, job, call->request_id);
        caller_catch_up(call->caller);
    }
}

static void on_job_read(void *context, const struct store_answer *answer);

/* A user's reads take turns, since a record may be large, and everyone's share the store's thread and memory. */
static void start_reads(struct account *account)
{
    while (account->reads_pending < USER_READS_MAX && !STAILQ_EMPTY(&account->unread)) {
        struct pending_call *call = STAILQ_FIRST(&account->unread);

        STAILQ_REMOVE_HEAD(&account->unread, link);
        if (call->caller->closed) {
            finish(call);
            continue;
        }
        account->reads_pending++;
        /* The store answers in order, so a cancel that goes through it is answered once it is on disk. */
        (call->cancel ? store_get : store_peek)(call->caller->server->store, scope_of(call->caller), call->job_id,
                                                on_job_read, call);
    }
}

static void on_job_read(void *context, const struct store_answer *answer)
{
    struct pending_call *call = context;
    struct job *job = find_job(call, call->job_id);
    struct error err;

    if (job) {
        answer_from_memory(call, job);
    } else if (answer->problem) {
        refuse(call, DRIFT__ERROR_CODE__ERROR_CODE_STORAGE, answer->problem);
    } else if (answer->job_count &&
               job_state_has_ended(answer->jobs[0]->state)) { /* Else it is not acknowledged yet. */
        answer_about(call, answer->jobs[0]);
        if (call->subscribe)
            subscriber_send_record(&call->caller->subscriber, answer->jobs[0], call->request_id);
    } else {
        error_set(&err, "there is no job %" PRIu64, call->job_id);
        refuse(call, DRIFT__ERROR_CODE__ERROR_CODE_NOT_FOUND, err.text);
    }
    call->caller->account->reads_pending--;
    start_reads(call->caller->account);
    finish(call);
}

static void answer_about_job(struct pending_call call)
{
    struct job *job = find_job(&call, call.job_id);
    uid_t uid = call.caller->identity->uid;

    if (job && call.cancel && job->owner->uid != uid && !job->cancelling)
        log_user_line(uid, "an administrator asks to cancel job %" PRIu64, job->id);
    if (job && call.cancel)
        queue_cancel(job);
    if (job && !call.cancel) {
        answer_from_memory(&call, job);
        return;
    }
    struct pending_call *deferred = defer(call);
    STAILQ_INSERT_TAIL(&call.caller->account->unread, deferred, link);
    start_reads(call.caller->account);
}

static void tell_followers(struct server *server, struct job *job)
{
    struct caller *each;

    LIST_FOREACH (each, &server->followers, of_followers) {
        if (each->account == job->slot.account)
            subscriber_watch(&each->subscriber, job, each->follow_request_id);
    }
}

static void on_job_added(void *context, struct job *job, const struct store_answer *answer)
{
    struct pending_call *call = context;

    call->job_id = answer->id;
    if (job) {
        answer_from_memory(call, job);
        tell_followers(call->caller->server, job);
    } else if (answer->problem) {
        refuse(call, DRIFT__ERROR_CODE__ERROR_CODE_STORAGE, answer->problem);
    } else {
        answer_about_job(*call);
    }
    finish(call);
}

void handle_submit(struct caller *caller, const Drift__Request *request)
{
    struct pending_call call = {.caller = caller, .request_id = request->id, .subscribe = request->submit->subscribe};
    struct server *server = caller->server;
    struct error err;
    Drift__ErrorCode code = access_may_run(server->config, caller->identity, &err)
                                ? submit_check(request->submit, &err)
                                : DRIFT__ERROR_CODE__ERROR_CODE_DENIED;

    if (code) {
        refuse(&call, code, err.text);
        return;
    }
    struct pending_call *deferred = xmalloc(sizeof *deferred);
    *deferred = call;
    if (queue_submit(&server->queue, caller->identity, request->submit, on_job_added, deferred, &err)) {
        caller_begin_call(caller);
    } else {
        refuse(&call, DRIFT__ERROR_CODE__ERROR_CODE_BUSY, err.text);
        free(deferred);
    }
}

void handle_status(struct caller *caller, const Drift__Request *request)
{
    answer_about_job((struct pending_call){caller, request->id, .job_id = request->status->id});
}

void handle_cancel(struct caller *caller, const Drift__Request *request)
{
    answer_about_job((struct pending_call){caller, request->id, .job_id = request->cancel->id, .cancel = true});
}

static void answer_with_list(const struct pending_call *call, const struct store_answer *answer)
{
    Drift__Job *views = xcalloc(answer->job_count, sizeof *views);
    Drift__JobList list = DRIFT__JOB_LIST__INIT;

    list.jobs = xcalloc(answer->job_count, sizeof *list.jobs);
    list.n_jobs = answer->job_count;
    list.more = answer->more;
    for (size_t i = 0; i < list.n_jobs; i++) {
        const struct job *job = find_job(call, answer->jobs[i]->id);

        views[i] = job ? job_view(job, job->state) : *answer->jobs[i];
        for (size_t k = 0; k < views[i].n_messages; k++)
            views[i].messages_dropped += !views[i].messages[k]->about_running;
        views[i].n_units = views[i].n_messages = 0;
        views[i].perf = NULL;
        list.jobs[i] = &views[i];
    }
    caller_answer(call->caller, call->request_id, DRIFT__RESPONSE__ANSWER_JOBS, &list.base);
    free(list.jobs);
    free(views);
}

static void on_listed(void *context, const struct store_answer *answer)
{
    struct pending_call *call = context;

    call->caller->account->lists_pending--;
    if (answer->problem)
        refuse(call, DRIFT__ERROR_CODE__ERROR_CODE_STORAGE, answer->problem);
    else
        answer_with_list(call, answer);
    finish(call);
}

void handle_list(struct caller *caller, const Drift__Request *request)
{
    const Drift__List *list = request->list;
    struct pending_call call = {.caller = caller, .request_id = request->id};
    struct error err;

    /* Lists are the one costly read, and everyone's calls share the store's thread. */
    if (caller->account->lists_pending >= USER_LISTS_MAX) {
        error_set(&err, "you have %d lists in progress, which is the limit", USER_LISTS_MAX);
        refuse(&call, DRIFT__ERROR_CODE__ERROR_CODE_BUSY, err.text);
        return;
    }
    caller->account->lists_pending++;
    store_list(caller->server->store, list->only_mine ? caller->identity->uid : scope_of(caller), list->before_id,
               list->limit ? MIN(list->limit, LIST_MAX) : LIST_USUAL, on_listed, defer(call));
}

static void follow_all(struct caller *caller, uint64_t request_id)
{
    const struct queue *queue = &caller->server->queue;

    caller->follows_all = true;
    caller->follow_request_id = request_id;
    LIST_INSERT_HEAD(&caller->server->followers, caller, of_followers);
    caller_answer_done(caller, request_id);
    for (size_t i = 0; i < queue->jobs.count; i++) {
        if (queue->jobs.items[i]->slot.account == caller->account)
            subscriber_watch(&caller->subscriber, queue->jobs.items[i], request_id);
    }
}

void handle_subscribe(struct caller *caller, const Drift__Request *request)
{
    struct pending_call call = {caller, request->id, request->subscribe->job_id, .subscribe = true,
                                .answers_with_done = true};

    if (call.job_id)
        answer_about_job(call);
    else if (caller->follows_all)
        refuse(&call, DRIFT__ERROR_CODE__ERROR_CODE_INVALID, "this connection is subscribed to all jobs already");
    else
        follow_all(caller, request->id);
}
