#include "server/http/exchange.h"

#include <stdlib.h>
#include <strings.h>

#include "base/json_text.h"
#include "proto/frame.h"
#include "proto/json.h"

enum { USER_EXCHANGES_MAX = 128, STRANGER_BODY_MAX = 1024, STREAM_BLOCK = 32 << 10, QUERY_PARAMETERS_MAX = 64 };

static const char *const headers[][2] = {
    {"Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
                                "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
                                "require-trusted-types-for 'script'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "same-origin"},
    {"Cross-Origin-Opener-Policy", "same-origin"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Cache-Control", "no-store"},
};

struct exchange *exchange_retain(struct exchange *exchange)
{
    exchange->references++;
    return exchange;
}

void exchange_release(struct exchange *exchange)
{
    if (--exchange->references)
        return;
    if (exchange->response)
        mhd.MHD_destroy_response(exchange->response);
    message_free(exchange->subject);
    route_free(&exchange->route);
    buffer_free(&exchange->body);
    buffer_free(&exchange->unsent);
    free(exchange);
}

static void suspend(struct exchange *exchange)
{
    exchange->suspended = true;
    mhd.MHD_suspend_connection(exchange->connection);
}

void exchange_flush(struct exchange *exchange)
{
    if (!exchange->connection || !exchange->suspended)
        return;
    exchange->suspended = false;
    mhd.MHD_resume_connection(exchange->connection);
    http_schedule(exchange->http);
}

static void respond(struct exchange *exchange, unsigned status, const char *media_type, struct MHD_Response *response)
{
    if (!response)
        alloc_fail();
    for (size_t i = 0; i < ARRAY_LEN(headers); i++)
        mhd.MHD_add_response_header(response, headers[i][0], headers[i][1]);
    mhd.MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, media_type);
    if (status == HTTP_UNAUTHORIZED)
        mhd.MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    exchange->answered = true;
    exchange->response = response;
    exchange->status = status;
    exchange->http->answers[status / 100]++;
    exchange_flush(exchange);
}

void exchange_answer(struct exchange *exchange, unsigned status, const char *media_type, struct str body)
{
    if (!exchange->answered)
        respond(exchange, status, media_type,
                mhd.MHD_create_response_from_buffer(body.len, (void *)body.data, MHD_RESPMEM_MUST_COPY));
}

void exchange_answer_json(struct exchange *exchange, unsigned status, json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);

    if (!text)
        alloc_fail();
    exchange_answer(exchange, status, "application/json", str_from(text));
    free(text);
    json_decref(json);
}

void exchange_refuse(struct exchange *exchange, unsigned status, const char *text)
{
    exchange_answer_json(exchange, status, json_pack("{so}", "error", json_text(str_from(text))));
}

static ssize_t read_stream(void *context, uint64_t position, char *out, size_t room)
{
    struct exchange *exchange = context;

    (void)position;
    if (exchange->sent == exchange->unsent.len) {
        exchange->sent = exchange->unsent.len = 0;
        if (!exchange->stream_ended)
            caller_catch_up(&exchange->caller);
    }
    size_t size = MIN(room, exchange->unsent.len - exchange->sent);
    if (size)
        memcpy(out, exchange->unsent.data + exchange->sent, size);
    else if (exchange->stream_ended)
        return MHD_CONTENT_READER_END_OF_STREAM;
    else
        suspend(exchange);
    exchange->sent += size;
    return (ssize_t)size;
}

void exchange_start_stream(struct exchange *exchange)
{
    if (exchange->answered)
        return;
    exchange->streams = true;
    respond(exchange, HTTP_OK, "text/event-stream",
            mhd.MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream, exchange, NULL));
}

void exchange_end_stream(struct exchange *exchange)
{
    exchange->stream_ended = true;
    exchange_flush(exchange);
}

static const char *header(const struct exchange *exchange, const char *name)
{
    return mhd.MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

static struct web_session *session_of(const struct exchange *exchange)
{
    static const char scheme[] = "Bearer ";
    const char *value = header(exchange, MHD_HTTP_HEADER_AUTHORIZATION);

    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0)
        return NULL;
    return sessions_find(&exchange->http->sessions, str_from(value + strlen(scheme)), false);
}

static enum MHD_Result add_parameter(void *query, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    json_object_set_new(query, name, json_text(str_from(value ? value : "")));
    return json_object_size(query) <= QUERY_PARAMETERS_MAX ? MHD_YES : MHD_NO;
}

static void dispatch(struct exchange *exchange, const char *path, const char *method)
{
    struct web_session *session = session_of(exchange);
    json_t *query = json_object();
    struct http_request request = {
        .method = method,
        .path = path,
        .host = header(exchange, MHD_HTTP_HEADER_HOST),
        .origin = header(exchange, MHD_HTTP_HEADER_ORIGIN),
        .query = query,
        .body = buffer_str(&exchange->body),
        .has_session = session != NULL,
    };
    struct error err;

    exchange->dispatched = true;
    mhd.MHD_get_connection_values(exchange->connection, MHD_GET_ARGUMENT_KIND, add_parameter, query);
    unsigned status = route_parse(&exchange->route, &request, exchange->http->hosts, &err);
    if (exchange->over_limit) {
        status = HTTP_TOO_MANY;
        error_set(&err, "you have too many HTTP requests under way: the limit is %d", USER_EXCHANGES_MAX);
    } else if (exchange->body.len > exchange->body_limit && status != HTTP_FORBIDDEN && status != HTTP_UNAUTHORIZED) {
        status = HTTP_TOO_LARGE;
        error_set(&err, "the request's body is over the limit of %zu bytes", exchange->body_limit);
    } else if (status == HTTP_OK && json_object_size(query) > QUERY_PARAMETERS_MAX) {
        status = HTTP_BAD_REQUEST;
        error_set(&err, "the query has more than the limit of %d parameters", QUERY_PARAMETERS_MAX);
    }
    json_decref(query);
    if (status != HTTP_OK)
        exchange_refuse(exchange, status, err.text);
    else
        exchange_act(exchange, path, exchange->route.action >= ACTION_SESSION ? session : NULL);
}

static unsigned count_exchanges(const struct http *http, uid_t uid)
{
    const struct exchange *exchange;
    unsigned count = 0;

    LIST_FOREACH (exchange, &http->exchanges, link)
        count += exchange->uid == uid;
    return count;
}

/* It counts from its headers on, since a body that never ends holds memory and a connection too. */
static struct exchange *exchange_create(struct http *http, struct MHD_Connection *connection)
{
    struct exchange *exchange = xmalloc(sizeof *exchange);

    *exchange = (struct exchange){.http = http, .connection = connection, .references = 1};
    const struct web_session *session = session_of(exchange);
    exchange->over_limit = session && count_exchanges(http, session->identity->uid) >= USER_EXCHANGES_MAX;
    exchange->uid = session && !exchange->over_limit ? session->identity->uid : ANY_USER;
    exchange->body_limit = exchange->uid == ANY_USER ? STRANGER_BODY_MAX : FRAME_REQUEST_MAX;
    crowd_protect(&http->crowd, connection, exchange->uid != ANY_USER);
    LIST_INSERT_HEAD(&http->exchanges, exchange, link);
    return exchange;
}

enum MHD_Result exchange_on_request(void *http, struct MHD_Connection *connection, const char *path, const char *method,
                                    const char *version, const char *upload, size_t *upload_size, void **state)
{
    struct exchange *exchange = *state;

    (void)version;
    if (!exchange) {
        *state = exchange_create(http, connection);
        return MHD_YES;
    }
    if (*upload_size) {
        /* One byte past the limit is kept, to tell that there were more. */
        buffer_add_bytes(&exchange->body, upload, MIN(*upload_size, exchange->body_limit + 1 - exchange->body.len));
        *upload_size = 0;
        return MHD_YES;
    }
    if (!exchange->dispatched)
        dispatch(exchange, path, method);
    if (!exchange->response) {
        suspend(exchange);
        return MHD_YES;
    }
    enum MHD_Result result = mhd.MHD_queue_response(connection, exchange->status, exchange->response);
    mhd.MHD_destroy_response(exchange->response);
    exchange->response = NULL;
    return result;
}

void exchange_on_completed(void *http, struct MHD_Connection *connection, void **state,
                           enum MHD_RequestTerminationCode reason)
{
    struct exchange *exchange = *state;

    (void)http, (void)reason;
    if (!exchange)
        return;
    *state = NULL;
    crowd_protect(&exchange->http->crowd, connection, false);
    exchange->connection = NULL;
    LIST_REMOVE(exchange, link);
    if (exchange->has_caller)
        caller_close(&exchange->caller);
    exchange_release(exchange);
}
