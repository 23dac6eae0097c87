/* exchange.h - one HTTP request on its way to an answer, and what the files of the front end share. */
#pragma once

#include <microhttpd.h>

#include "base/library.h"
#include "server/http/crowd.h"
#include "server/http/http.h"
#include "server/http/readers.h"
#include "server/http/route.h"
#include "server/http/sessions.h"

enum { STATUS_CLASSES = 6 };

// clang-format off
#define MHD_FUNCTIONS(X) \
    X(MHD_add_response_header) X(MHD_create_response_from_buffer) X(MHD_create_response_from_callback) \
    X(MHD_destroy_response) X(MHD_get_connection_info) X(MHD_get_connection_values) X(MHD_get_daemon_info) \
    X(MHD_get_timeout) X(MHD_lookup_connection_value) X(MHD_queue_response) X(MHD_resume_connection) X(MHD_run) \
    X(MHD_start_daemon) X(MHD_stop_daemon) X(MHD_suspend_connection)
// clang-format on
extern struct mhd {
    MHD_FUNCTIONS(LIBRARY_MEMBER)
} mhd;

struct http {
    struct server *server;
    struct MHD_Daemon *daemon; /* NULL while it does not listen. */
    uv_poll_t poll;
    uv_timer_t turn, housekeeping;
    char *hosts;
    bool stopping;

    struct crowd crowd;
    struct web_sessions sessions;
    struct readers readers;
    LIST_HEAD(, exchange) exchanges;
    uint64_t answers[STATUS_CLASSES]; /* By the status's first digit. */
};

struct exchange {
    struct http *http;
    LIST_ENTRY(exchange) link;
    struct MHD_Connection *connection; /* NULL once libmicrohttpd is done with it. */
    unsigned references;
    uid_t uid;       /* Against whose limit it counts: ANY_USER for none. */
    bool over_limit; /* Its user had too many when it came. */
    struct buffer body;
    size_t body_limit;
    struct route route;
    bool dispatched, suspended, answered;
    struct MHD_Response *response; /* Until it is queued. */
    unsigned status;

    bool has_caller;
    struct caller caller;
    uint8_t key[SECRET_BYTES]; /* Of its session. */
    struct pending_read read;
    Drift__Job *subject; /* The job to diagnose, between the two calls that this takes. */

    /* An event stream. */
    struct buffer unsent;
    size_t sent;
    bool streams, stream_ended;
};

/* Does nothing if it listens already. */
bool http_listen(struct http *http, struct error *err);
/* Where it listens, on the heap. */
char *http_url(const struct http *http);
/* Lets libmicrohttpd go on, once the loop is free. */
void http_schedule(struct http *http);

/* libmicrohttpd's callbacks. */
enum MHD_Result exchange_on_request(void *http, struct MHD_Connection *connection, const char *path, const char *method,
                                    const char *version, const char *upload, size_t *upload_size, void **state);
void exchange_on_completed(void *http, struct MHD_Connection *connection, void **state,
                           enum MHD_RequestTerminationCode reason);

/* For work that ends later. A caller and a connection each hold a reference too. */
struct exchange *exchange_retain(struct exchange *exchange);
void exchange_release(struct exchange *exchange);

/* These may be called at once or later. Only the first answer counts. */
void exchange_answer(struct exchange *exchange, unsigned status, const char *media_type, struct str body);
/* Releases the JSON. */
void exchange_answer_json(struct exchange *exchange, unsigned status, json_t *json);
void exchange_refuse(struct exchange *exchange, unsigned status, const char *text);

void exchange_start_stream(struct exchange *exchange);
/* Sends what was added to `unsent`. */
void exchange_flush(struct exchange *exchange);
void exchange_end_stream(struct exchange *exchange);

/* actions.c: does what the route says. `session` is NULL for a route that needs none. */
void exchange_act(struct exchange *exchange, const char *path, struct web_session *session);
