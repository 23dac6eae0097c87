#include "server/http/actions.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json_text.h"
#include "base/scan.h"
#include "proto/job_check.h"
#include "proto/job_words.h"
#include "proto/json.h"
#include "proto/verdict_request.h"
#include "server/access.h"
#include "server/calls.h"
#include "server/http/kinds_json.h"
#include "server/http/metrics.h"
#include "server/submit_check.h"
#include "web/assets.h"

enum { STREAM_BACKLOG_MAX = 256 << 10 };

static unsigned status_of(Drift__ErrorCode code)
{
    switch (code) {
    case DRIFT__ERROR_CODE__ERROR_CODE_NOT_FOUND:
        return HTTP_NOT_FOUND;
    case DRIFT__ERROR_CODE__ERROR_CODE_DENIED:
        return HTTP_FORBIDDEN;
    case DRIFT__ERROR_CODE__ERROR_CODE_BUSY:
        return HTTP_TOO_MANY;
    case DRIFT__ERROR_CODE__ERROR_CODE_STORAGE:
        return HTTP_SERVER_ERROR;
    default:
        return HTTP_BAD_REQUEST;
    }
}

static struct exchange *exchange_of(const struct caller *caller)
{
    return CONTAINER_OF(caller, struct exchange, caller);
}

static json_t *list_to_json(const Drift__JobList *list)
{
    json_t *jobs = json_array();

    for (size_t i = 0; i < list->n_jobs; i++)
        json_array_append_new(jobs, job_to_worded_json(list->jobs[i]));
    return json_pack("{so sb}", "jobs", jobs, "more", list->more);
}

static void send_event(struct exchange *exchange, const Drift__Event *event)
{
    json_t *json = message_to_json(&event->base);

    if (event->change_case == DRIFT__EVENT__CHANGE_JOB)
        json_object_set_new(json_object_get(json, "job"), "words", job_words_to_json(event->job));
    char *text = json_dumps(json, JSON_COMPACT);
    buffer_printf(&exchange->unsent, "data: %s\n\n", text);
    free(text);
    json_decref(json);
    if (exchange->route.call.subscribe->job_id && event->change_case == DRIFT__EVENT__CHANGE_JOB &&
        job_state_has_ended(event->job->state))
        exchange->stream_ended = true;
}

static void on_response(struct caller *caller, const Drift__Response *response)
{
    struct exchange *exchange = exchange_of(caller);

    if (response->answer_case == DRIFT__RESPONSE__ANSWER_ERROR)
        exchange_refuse(exchange, status_of(response->error->code), response->error->text);
    else if (response->answer_case == DRIFT__RESPONSE__ANSWER_EVENT)
        send_event(exchange, response->event);
    else if (exchange->route.action == ACTION_EVENTS)
        exchange_start_stream(exchange);
    else if (exchange->route.action == ACTION_DIAGNOSE)
        exchange->subject = message_clone(&response->job->base);
    else if (response->answer_case == DRIFT__RESPONSE__ANSWER_JOB)
        exchange_answer_json(exchange, HTTP_OK, job_to_worded_json(response->job));
    else if (response->answer_case == DRIFT__RESPONSE__ANSWER_JOBS)
        exchange_answer_json(exchange, HTTP_OK, list_to_json(response->jobs));
    else /* The members of the union are all pointers to messages. */
        exchange_answer_json(exchange, HTTP_OK, message_to_json(&response->done->base));
}

/* Holds the diagnosis to the files that the job saw. One that has not started has seen none yet. */
static void pin_inputs(Drift__JobRequest *request, const Drift__Job *job)
{
    bool has_started = job->kept || job_state_has_ended(job->state);

    request->cluster_case = has_started ? DRIFT__JOB_REQUEST__CLUSTER_CLUSTER_PATH : job->request->cluster_case;
    if (job->kept) {
        request->diagnose->survey->inputs = job->kept->inputs;
        request->cluster_path = job->kept->cluster_path;
    } else if (has_started) {
        request->diagnose->survey->written_before_ms = MAX(job->started_ms, job->submitted_ms);
    } else {
        request->cluster_path = job->request->cluster_path;
    }
}

/* It surveys the job's runs, and borrows from the job. Its key makes it the same job each time, until `after` names the
 * one to replace. NULL if the job has no verdict. */
static Drift__Submit *diagnosis_for(const Drift__Job *job, uint64_t after, struct arena *arena, struct error *err)
{
    Drift__Submit *submit = message_new(&drift__submit__descriptor, arena);
    struct error cause;
    Drift__JobRequest *request = submit->request = verdict_request(job->request, arena, &cause);

    if (!request) {
        error_set(err, "job %" PRIu64 " %s", job->id, cause.text);
        return NULL;
    }
    message_put(&request->diagnose->base, "survey.of_job", &job->id, arena);
    request->environment = job->request->environment;
    pin_inputs(request, job);
    submit->key = (char *)arena_printf(arena, "survey-%" PRIu64 "-%" PRIu64, job->id, after).data;
    return submit;
}

/* For when the job to diagnose is known. A response may not make a call itself. */
static void submit_diagnosis(struct caller *caller)
{
    struct exchange *exchange = exchange_of(caller);
    struct route *route = &exchange->route;
    struct error err;

    if (route->action != ACTION_DIAGNOSE || !exchange->subject)
        return;
    route->action = ACTION_CALL;
    route->call.call_case = DRIFT__REQUEST__CALL_SUBMIT;
    route->call.submit = diagnosis_for(exchange->subject, route->after, &route->arena, &err);
    if (exchange->subject->uid != caller->identity->uid)
        exchange_refuse(exchange, HTTP_FORBIDDEN, "only a job's owner can ask for its verdict");
    else if (route->call.submit)
        calls_handle(caller, &route->call);
    else
        exchange_refuse(exchange, HTTP_BAD_REQUEST, err.text);
}

static void on_flush(struct caller *caller)
{
    if (exchange_of(caller)->streams)
        exchange_flush(exchange_of(caller));
}

static bool is_congested(const struct caller *caller)
{
    return exchange_of(caller)->stream_ended || exchange_of(caller)->unsent.len > STREAM_BACKLOG_MAX;
}

static void on_dropped(struct caller *caller, const char *reason)
{
    exchange_refuse(exchange_of(caller), HTTP_TOO_MANY, reason);
    exchange_end_stream(exchange_of(caller));
}

static void on_released(struct caller *caller)
{
    exchange_release(exchange_of(caller));
}

static bool admit(struct exchange *exchange, const struct web_session *session)
{
    static const struct caller_handlers handlers = {.send = on_response,
                                                    .flush = on_flush,
                                                    .is_congested = is_congested,
                                                    .drop = on_dropped,
                                                    .call_ended = submit_diagnosis,
                                                    .released = on_released};
    struct error err;

    memcpy(exchange->key, session->key, SECRET_BYTES);
    exchange_retain(exchange)->has_caller = true;
    caller_init(&exchange->caller, exchange->http->server, session->identity, &handlers);
    Drift__ErrorCode code = caller_admit(&exchange->caller, &err);
    if (code)
        exchange_refuse(exchange, status_of(code), err.text);
    return !exchange->answered;
}

/* What a job's request leaves out of its environment is as it was in the shell that asked for the token. */
static void complete_environment(Drift__JobRequest *request, Drift__Environment *usual)
{
    Drift__Environment *given = request->environment;

    if (!given) {
        request->environment = usual;
        return;
    }
    if (!given->working_dir.len)
        given->working_dir = usual->working_dir;
    if (!given->histories_dir.len)
        given->histories_dir = usual->histories_dir;
    if (!given->mask_case) {
        given->mask_case = usual->mask_case;
        given->umask = usual->umask;
    }
    if (!given->n_variables) {
        given->n_variables = usual->n_variables;
        given->variables = usual->variables;
    }
}

static void call(struct exchange *exchange, struct web_session *session)
{
    Drift__Request *request = &exchange->route.call;

    if (request->call_case == DRIFT__REQUEST__CALL_PERF_HISTORY)
        request->perf_history->histories_dir = session->environment->histories_dir;
    calls_handle(&exchange->caller, request);
    submit_diagnosis(&exchange->caller);
}

/* Options that do not fit are refused at once, so that a form can show why. The runner would only fail the job. */
static void submit_job(struct exchange *exchange, struct web_session *session)
{
    Drift__Submit *submit = exchange->route.call.submit;
    struct error err;

    complete_environment(submit->request, session->environment);
    if (!submit_check(submit, &err) && !job_check(submit->request, &err))
        exchange_refuse(exchange, HTTP_BAD_REQUEST, err.text);
    else
        calls_handle(&exchange->caller, &exchange->route.call);
}

static void describe_kinds(struct exchange *exchange, struct web_session *session)
{
    (void)session;
    exchange_answer_json(exchange, HTTP_OK, kinds_to_json());
}

static void on_read(struct pending_read *read, const Drift__ReadAnswer *answer, const char *problem)
{
    struct exchange *exchange = CONTAINER_OF(read, struct exchange, read);

    if (!answer)
        exchange_refuse(exchange, HTTP_UNAVAILABLE, problem);
    else if (answer->error && answer->error->code == DRIFT__ERROR_CODE__ERROR_CODE_STORAGE)
        exchange_refuse(exchange, HTTP_UNPROCESSABLE, answer->error->text);
    else if (answer->error)
        exchange_refuse(exchange, status_of(answer->error->code), answer->error->text);
    else
        exchange_answer(exchange, HTTP_OK, exchange->route.read->media_type, bytes_str(answer->body));
    free(read->question.parameters);
    exchange_release(exchange);
}

static void read_result(struct exchange *exchange, struct web_session *session)
{
    struct pending_read *read = &exchange->read;
    struct str file = route_parameter(&exchange->route, "file");
    struct error err;

    if (!access_may_run(exchange->http->server->config, session->identity, &err)) {
        exchange_refuse(exchange, HTTP_FORBIDDEN, err.text);
        return;
    }
    drift__read__init(&read->question);
    read->question.route = (char *)exchange->route.read->name;
    read->question.parameters = json_dumps(exchange->route.parameters, JSON_COMPACT);
    read->done = on_read;
    scan_flag(route_parameter(&exchange->route, "quick"), &read->is_quick); /* The reader refuses a bad one. */
    readers_ask(&exchange->http->readers, &exchange_retain(exchange)->caller, file.len ? file.data : "", read);
}

static void describe_session(struct exchange *exchange, struct web_session *session)
{
    char host[256] = "";

    gethostname(host, sizeof host - 1);
    exchange_answer_json(exchange, HTTP_OK,
                         json_pack("{sI so so so sI ss}", "uid", (json_int_t)session->identity->uid, "host",
                                   json_text(str_from(host)), "working_dir",
                                   json_text(bytes_str(session->environment->working_dir)), "home_dir",
                                   json_text(bytes_str(session->environment->home_dir)), "expires_ms",
                                   (json_int_t)session->expires_ms, "version", DRIFT_VERSION));
}

static void sign_out(struct exchange *exchange, struct web_session *session)
{
    sessions_remove(&exchange->http->sessions, session);
    exchange_answer_json(exchange, HTTP_OK, json_object());
}

struct sign_in {
    struct exchange *exchange;
    int64_t expires_ms;
    char token[SECRET_TEXT_SIZE];
};

static void on_signed_in(void *context, const struct store_answer *answer)
{
    struct sign_in *sign_in = context;

    if (answer->problem)
        exchange_refuse(sign_in->exchange, HTTP_SERVER_ERROR, answer->problem);
    else
        exchange_answer_json(
            sign_in->exchange, HTTP_OK,
            json_pack("{ss sI}", "token", sign_in->token, "expires_ms", (json_int_t)sign_in->expires_ms));
    exchange_release(sign_in->exchange);
    free(sign_in);
}

static void trade_link(struct exchange *exchange, struct web_session *none)
{
    struct http *http = exchange->http;
    struct web_session *link = sessions_find(&http->sessions, route_parameter(&exchange->route, "code"), true);

    (void)none;
    if (!link) {
        exchange_refuse(exchange, HTTP_UNAUTHORIZED,
                        "this link has been used or has expired; `drift dashboard` prints another");
        return;
    }
    struct sign_in *sign_in = xmalloc(sizeof *sign_in);
    struct web_session token = {.identity = identity_retain(link->identity),
                                .environment = message_clone(&link->environment->base)};
    sessions_remove(&http->sessions, link);
    token.expires_ms = clock_ms(CLOCK_REALTIME) + http->server->config->http_token_seconds * INT64_C(1000);
    *sign_in = (struct sign_in){exchange_retain(exchange), .expires_ms = token.expires_ms};
    sessions_add(&http->sessions, token, sign_in->token, on_signed_in, sign_in);
    identity_release(token.identity);
    message_free(token.environment);
}

static void prove(struct exchange *exchange, struct web_session *none)
{
    char proof[SECRET_TEXT_SIZE];
    bool known = sessions_prove(&exchange->http->sessions, route_parameter(&exchange->route, "id"),
                                route_parameter(&exchange->route, "challenge"), proof);

    (void)none;
    exchange_answer_json(exchange, HTTP_OK, json_pack("{ss?}", "proof", known ? proof : NULL));
}

static void report_health(struct exchange *exchange, struct web_session *none)
{
    (void)none;
    exchange_answer(exchange, HTTP_OK, "text/plain", STR("ok\n"));
}

static void report_metrics(struct exchange *exchange, struct web_session *none)
{
    struct buffer text = {0};

    (void)none;
    metrics_write(&text, exchange->http);
    exchange_answer(exchange, HTTP_OK, "text/plain; version=0.0.4", buffer_str(&text));
    buffer_free(&text);
}

void exchange_act(struct exchange *exchange, const char *path, struct web_session *session)
{
    static void (*const actions[ACTION_COUNT])(struct exchange *, struct web_session *) = {
        [ACTION_HEALTH] = report_health,
        [ACTION_METRICS] = report_metrics,
        [ACTION_SIGN_IN] = trade_link,
        [ACTION_PROVE] = prove,
        [ACTION_SESSION] = describe_session,
        [ACTION_SIGN_OUT] = sign_out,
        [ACTION_KINDS] = describe_kinds,
        [ACTION_SUBMIT] = submit_job,
        [ACTION_CALL] = call,
        [ACTION_EVENTS] = call,
        [ACTION_DIAGNOSE] = call,
        [ACTION_READ] = read_result,
    };

    if (exchange->route.action == ACTION_ASSET) {
        struct web_asset asset = web_asset_at(path);

        exchange_answer(exchange, HTTP_OK, asset.media_type, asset.content);
    } else if (!session || admit(exchange, session)) {
        actions[exchange->route.action](exchange, session);
    }
}
