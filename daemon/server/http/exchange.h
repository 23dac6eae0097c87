/* exchange.h - one HTTP request on its way to an answer. */
#pragma once

#include "server/http/front_end.h"
#include "server/http/route.h"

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

/* For work that ends later. A caller and a connection each hold a reference too. */
struct exchange *exchange_retain(struct exchange *exchange);
void exchange_release(struct exchange *exchange);

/* Leaves the connection alone until there is something to send. */
void exchange_suspend(struct exchange *exchange);

/* These may be called at once or later. Only the first answer counts. */
void exchange_answer(struct exchange *exchange, unsigned status, const char *media_type, struct str body);
/* Releases the JSON. */
void exchange_answer_json(struct exchange *exchange, unsigned status, json_t *json);
void exchange_refuse(struct exchange *exchange, unsigned status, const char *text);

void exchange_start_stream(struct exchange *exchange);
/* Sends what was added to `unsent`. */
void exchange_flush(struct exchange *exchange);
void exchange_end_stream(struct exchange *exchange);
