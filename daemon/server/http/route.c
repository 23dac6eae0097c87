#include "server/http/route.h"

#include <stdlib.h>
#include <strings.h>

#include "base/scan.h"
#include "proto/json_read.h"

#define API "/api/v1/"
#define JSON "application/json"

typedef bool route_reader(struct route *route, uint64_t id, struct str body, struct error *err);

struct str route_parameter(const struct route *route, const char *name)
{
    const json_t *value = json_object_get(route->parameters, name);

    return (struct str){json_string_value(value), json_string_length(value)};
}

static bool read_number(const struct route *route, const char *name, uint64_t most, uint64_t *number, struct error *err)
{
    struct str text = route_parameter(route, name);

    *number = 0;
    return !text.len || (str_to_u64(text, number) && *number <= most) ||
           error_set(err, "%s must be a whole number in its range", name);
}

static json_t *parse_object(struct str body, struct error *err)
{
    json_error_t problem = {0};
    json_t *json = body.len ? json_loadb(body.data, body.len, JSON_REJECT_DUPLICATES, &problem) : json_object();

    if (json_is_object(json))
        return json;
    if (json)
        error_set(err, "the body must be a JSON object");
    else
        error_set(err, "the body is not JSON: line %d, column %d: %s", problem.line, problem.column, problem.text);
    json_decref(json);
    return NULL;
}

static bool read_parameters(struct route *route, uint64_t id, struct str body, struct error *err)
{
    json_t *object = parse_object(body, err), *value;
    const char *key;

    (void)id;
    json_object_foreach(object, key, value)
    {
        char *spelled = json_is_string(value) || json_is_null(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);

        json_object_set_new(route->parameters, key, spelled ? json_string(spelled) : json_incref(value));
        free(spelled);
    }
    json_decref(object);
    return object != NULL;
}

/* Sets the call, and returns its message with every field at its default. */
static void *make_call(struct route *route, Drift__Request__CallCase which)
{
    const ProtobufCMessageDescriptor *type =
        protobuf_c_message_descriptor_get_field(&drift__request__descriptor, which)->descriptor;
    void *message = message_new(type, &route->arena);

    route->call.call_case = which;
    route->call.hello = message; /* The members of the union are all pointers to messages. */
    return message;
}

static bool read_list(struct route *route, uint64_t id, struct str body, struct error *err)
{
    Drift__List *list = make_call(route, DRIFT__REQUEST__CALL_LIST);
    uint64_t limit;
    bool only_mine;

    (void)id, (void)body;
    if (!scan_flag(route_parameter(route, "only_mine"), &only_mine))
        return error_set(err, "only_mine must be true or false");
    if (!read_number(route, "limit", UINT32_MAX, &limit, err))
        return false;
    list->limit = (uint32_t)limit;
    list->only_mine = only_mine;
    return read_number(route, "before_id", INT64_MAX, &list->before_id, err);
}

static bool read_submit(struct route *route, uint64_t id, struct str body, struct error *err)
{
    json_t *object = parse_object(body, err);
    Drift__Submit *submit = object ? message_from_json(&drift__submit__descriptor, object, &route->arena, err) : NULL;

    (void)id;
    json_decref(object);
    route->call.call_case = DRIFT__REQUEST__CALL_SUBMIT;
    route->call.submit = submit;
    if (submit && submit->subscribe)
        return error_set(err, "subscribe: read " API "events instead");
    return submit && (submit->request || error_set(err, "the body has no request"));
}

static bool read_status(struct route *route, uint64_t id, struct str body, struct error *err)
{
    ((Drift__JobId *)make_call(route, DRIFT__REQUEST__CALL_STATUS))->id = id;
    return read_parameters(route, id, body, err) && read_number(route, "after", INT64_MAX, &route->after, err);
}

static bool read_cancel(struct route *route, uint64_t id, struct str body, struct error *err)
{
    (void)body, (void)err;
    ((Drift__JobId *)make_call(route, DRIFT__REQUEST__CALL_CANCEL))->id = id;
    return true;
}

static bool read_subscribe(struct route *route, uint64_t id, struct str body, struct error *err)
{
    (void)body, (void)err;
    ((Drift__Subscribe *)make_call(route, DRIFT__REQUEST__CALL_SUBSCRIBE))->job_id = id;
    return true;
}

static bool read_history(struct route *route, uint64_t id, struct str body, struct error *err)
{
    struct str name = route_parameter(route, "name");

    (void)id, (void)body, (void)err;
    ((Drift__PerfHistoryCall *)make_call(route, DRIFT__REQUEST__CALL_PERF_HISTORY))->name =
        (char *)arena_str(&route->arena, name).data;
    return true;
}

/* '#' stands for a job's id. */
static const struct route_entry {
    const char *method, *pattern;
    enum action action;
    route_reader *read;
} entries[] = {
    {"GET", "/", ACTION_ASSET, NULL},
    {"GET", "/app.js", ACTION_ASSET, NULL},
    {"GET", "/app.css", ACTION_ASSET, NULL},
    {"GET", "/icon.svg", ACTION_ASSET, NULL},
    {"GET", "/healthz", ACTION_HEALTH, NULL},
    {"GET", "/metrics", ACTION_METRICS, NULL},
    {"GET", API "proof", ACTION_PROVE, NULL},
    {"POST", API "session", ACTION_SIGN_IN, read_parameters},
    {"GET", API "session", ACTION_SESSION, NULL},
    {"DELETE", API "session", ACTION_SIGN_OUT, NULL},
    {"GET", API "kinds", ACTION_KINDS, NULL},
    {"GET", API "jobs", ACTION_CALL, read_list},
    {"POST", API "jobs", ACTION_SUBMIT, read_submit},
    {"GET", API "jobs/#", ACTION_CALL, read_status},
    {"POST", API "jobs/#/cancel", ACTION_CALL, read_cancel},
    {"POST", API "jobs/#/diagnosis", ACTION_DIAGNOSE, read_status},
    {"GET", API "histories", ACTION_CALL, read_history},
    {"GET", API "events", ACTION_EVENTS, read_subscribe},
    {"GET", API "jobs/#/events", ACTION_EVENTS, read_subscribe},
};

static const struct read_route reads[] = {
    {"graph", "GET", JSON},          {"graph/children", "GET", JSON},
    {"graph/search", "GET", JSON},   {"graph/node", "GET", JSON},
    {"graph/flow", "GET", JSON},     {"graph/match", "POST", JSON},
    {"graph/unmatch", "POST", JSON}, {"graph/mapping", "GET", "application/yaml"},
    {"table", "GET", JSON},          {"table/csv", "GET", "text/csv; charset=utf-8"},
    {"cluster", "GET", JSON},        {"survey", "GET", JSON},
    {"survey/curve", "GET", JSON},   {"survey/heat", "GET", JSON},
    {"survey/op", "GET", JSON},      {"survey/steps", "GET", JSON},
    {"graph/locate", "GET", JSON},   {"graph/first_error", "GET", JSON},
};

static bool fits(const char *pattern, const char *path, uint64_t *id)
{
    for (*id = 0; *pattern; pattern++) {
        size_t digits = strspn(path, "0123456789");

        if (*pattern != '#' ? *pattern != *path : !str_to_u64((struct str){path, digits}, id) || !*id)
            return false;
        path += *pattern == '#' ? digits : 1;
    }
    return !*path;
}

/* Its action is ACTION_COUNT if there is no such path, and its method differs if the path takes another. */
static struct route_entry find_entry(struct route *route, const char *method, const char *path, uint64_t *id)
{
    struct route_entry found = {.action = ACTION_COUNT};

    for (const struct route_entry *entry = entries; entry < entries + ARRAY_LEN(entries); entry++) {
        if (fits(entry->pattern, path, id)) {
            found = *entry;
            if (strcmp(entry->method, method) == 0)
                return found;
        }
    }
    for (size_t i = 0; str_starts_with(str_from(path), STR(API)) && i < ARRAY_LEN(reads); i++) {
        if (strcmp(path + strlen(API), reads[i].name) == 0) {
            route->read = &reads[i];
            return (struct route_entry){reads[i].method, path, ACTION_READ, read_parameters};
        }
    }
    return found;
}

static bool is_listed(struct str name, const char *list)
{
    for (size_t length; list && *list; list += length + !!list[length]) {
        length = strcspn(list, " ,");
        if (length && length == name.len && strncasecmp(list, name.data, length) == 0)
            return true;
    }
    return false;
}

/* With any port, since a tunnel may have another. A foreign name is how a site reaches loopback by DNS rebinding. */
static bool is_own_host(const char *host, const char *hosts)
{
    struct str name = str_from(host);
    size_t colon = str_find_last(name, STR(":"));

    if (colon != STR_NOT_FOUND && str_is_digits(str_skip(name, colon + 1)))
        name.len = colon;
    if (str_starts_with(name, STR("[")) && str_ends_with(name, STR("]")))
        name = str_slice(name, 1, name.len - 1);
    return is_listed(name, "localhost 127.0.0.1 ::1") || is_listed(name, hosts);
}

static bool is_same_origin(const char *origin, const char *host)
{
    const char *authority = strstr(origin, "://");

    return authority && is_listed((struct str){origin, (size_t)(authority - origin)}, "http https") &&
           strcasecmp(authority + strlen("://"), host) == 0;
}

static unsigned refuse(unsigned status, struct error *err, const char *text)
{
    error_set(err, "%s", text);
    return status;
}

unsigned route_parse(struct route *route, const struct http_request *request, const char *hosts, struct error *err)
{
    const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
    uint64_t id;

    *route = (struct route){.call = DRIFT__REQUEST__INIT, .parameters = json_deep_copy(request->query)};
    if (!request->host || !is_own_host(request->host, hosts))
        return refuse(HTTP_FORBIDDEN, err, "driftd does not answer to this Host; see http_hosts in driftd.conf");
    if (request->origin && !is_same_origin(request->origin, request->host))
        return refuse(HTTP_FORBIDDEN, err, "driftd does not answer pages from another origin");

    struct route_entry entry = find_entry(route, method, request->path, &id);
    bool needs_session = str_starts_with(str_from(request->path), STR("/api/")) && entry.action >= ACTION_SESSION;
    route->action = entry.action;
    if (needs_session && !request->has_session)
        return refuse(HTTP_UNAUTHORIZED, err,
                      "the bearer token is missing, wrong or expired; `drift token` prints one");
    if (entry.action == ACTION_COUNT)
        return refuse(HTTP_NOT_FOUND, err, "there is no such route");
    if (strcmp(entry.method, method) != 0)
        return refuse(HTTP_METHOD_NOT_ALLOWED, err, "this route does not take that method");
    return !entry.read || entry.read(route, id, request->body, err) ? HTTP_OK : HTTP_BAD_REQUEST;
}

void route_free(struct route *route)
{
    json_decref(route->parameters);
    arena_free(&route->arena);
}
