#include "server/http/exchange.h"

#include <stdlib.h>

#include "base/json_text.h"

enum { STREAM_BLOCK = 32 << 10 };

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

void exchange_suspend(struct exchange *exchange)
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
        exchange_suspend(exchange);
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
