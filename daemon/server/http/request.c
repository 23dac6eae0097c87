#include "server/http/request.h"

#include <strings.h>

#include "base/json_text.h"
#include "proto/frame.h"
#include "server/http/actions.h"

enum { USER_EXCHANGES_MAX = 128, STRANGER_BODY_MAX = 1024, QUERY_PARAMETERS_MAX = 64 };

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

static void protect(struct http *http, struct MHD_Connection *connection, bool protected)
{
    void *socket = mhd.MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;

    open_sockets_protect(&http->sockets, socket, protected);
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
    protect(http, connection, exchange->uid != ANY_USER);
    LIST_INSERT_HEAD(&http->exchanges, exchange, link);
    return exchange;
}

enum MHD_Result request_on_data(void *http, struct MHD_Connection *connection, const char *path, const char *method,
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
        exchange_suspend(exchange);
        return MHD_YES;
    }
    enum MHD_Result result = mhd.MHD_queue_response(connection, exchange->status, exchange->response);
    mhd.MHD_destroy_response(exchange->response);
    exchange->response = NULL;
    return result;
}

void request_on_completed(void *http, struct MHD_Connection *connection, void **state,
                          enum MHD_RequestTerminationCode reason)
{
    struct exchange *exchange = *state;

    (void)http, (void)reason;
    if (!exchange)
        return;
    *state = NULL;
    protect(exchange->http, connection, false);
    exchange->connection = NULL;
    LIST_REMOVE(exchange, link);
    if (exchange->has_caller)
        caller_close(&exchange->caller);
    exchange_release(exchange);
}
