/* front_end.h - the state that the files of the HTTP front end share, and libmicrohttpd's turns on the daemon's loop.
 */
#pragma once

#include <microhttpd.h>

#include "base/library.h"
#include "server/http/open_sockets.h"
#include "server/http/readers.h"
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

    struct open_sockets sockets;
    struct web_sessions sessions;
    struct readers readers;
    LIST_HEAD(, exchange) exchanges;
    uint64_t answers[STATUS_CLASSES]; /* By the status's first digit. */
};

/* Lets libmicrohttpd do what it can: now, or once the loop is free. */
void http_take_turn(struct http *http);
void http_schedule(struct http *http);
