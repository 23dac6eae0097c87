/* route.h - what an HTTP request asks for. This is all of the front end that reads a client's text, and it has no
 * state, so the fuzzer calls it directly. docs/http-api.md describes the routes. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "proto/message.h"

enum {
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_METHOD_NOT_ALLOWED = 405,
    HTTP_TOO_LARGE = 413,
    HTTP_UNPROCESSABLE = 422,
    HTTP_TOO_MANY = 429,
    HTTP_SERVER_ERROR = 500,
    HTTP_UNAVAILABLE = 503,
};

/* A header that is absent is NULL. */
struct http_request {
    const char *method, *path, *host, *origin;
    const json_t *query; /* An object of strings. */
    struct str body;
    bool has_session;
};

enum action {
    ACTION_ASSET,
    ACTION_HEALTH,
    ACTION_METRICS,
    ACTION_SIGN_IN,
    ACTION_PROVE,
    /* The rest need a session. */
    ACTION_SESSION,
    ACTION_SIGN_OUT,
    ACTION_KINDS,
    ACTION_SUBMIT,
    ACTION_CALL,
    ACTION_EVENTS,
    ACTION_DIAGNOSE, /* The call asks for the job to diagnose. */
    ACTION_READ,
    ACTION_COUNT
};

/* A question that a reader answers (engine/view/view.h). The reader is the user's, so it does not get to choose the
 * type. */
struct read_route {
    const char *name, *method, *media_type;
};

struct route {
    enum action action;
    json_t *parameters; /* Those of the query, and for a plain POST those of the body, all as strings. */
    Drift__Request call;
    const struct read_route *read;
    uint64_t after; /* ACTION_DIAGNOSE: the earlier diagnosis to replace. */
    struct arena arena;
};

/* `hosts` lists, with spaces or commas, the names that the daemon answers to beside those of loopback. Returns HTTP_OK,
 * or the status to refuse with. Free the route either way. */
unsigned route_parse(struct route *route, const struct http_request *request, const char *hosts, struct error *err);
void route_free(struct route *route);

/* Empty if it is absent. */
struct str route_parameter(const struct route *route, const char *name);
