#include "server/http/http.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "jobs/log.h"
#include "server/access.h"
#include "server/http/request.h"

enum { CONNECTION_TIMEOUT_S = 30, HOUSEKEEPING_MS = 2000 };

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    http_take_turn(poll->data);
}

/* A write is the only way to learn that a stream's client has gone. */
static void keep_house(uv_timer_t *timer)
{
    struct http *http = timer->data;
    struct exchange *exchange;
    struct error ignored;

    sessions_expire(&http->sessions, false);
    readers_review(&http->readers, false);
    LIST_FOREACH (exchange, &http->exchanges, link) {
        if (!exchange->streams || exchange->stream_ended)
            continue;
        if (!sessions_find_key(&http->sessions, exchange->key) ||
            !access_may_connect(http->server->config, exchange->caller.identity, &ignored))
            exchange->stream_ended = true;
        else if (exchange->suspended)
            buffer_add(&exchange->unsent, STR(":\n\n"));
        exchange_flush(exchange);
    }
}

static const char *address_of(const struct config *config)
{
    return config->http_address ? config->http_address : "127.0.0.1";
}

/* Returns the socket and sets `port` to the one that it got; -1 on failure. */
static int open_listener(const char *host, unsigned *port, struct error *err)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address;
    socklen_t size = sizeof address;

    if (uv_ip4_addr(host, (int)*port, &address.v4) != 0 && uv_ip6_addr(host, (int)*port, &address.v6) != 0) {
        error_set(err, "http_address is %s, which is not a numeric address", host);
        return -1;
    }
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, &address.any, size) == 0 && listen(fd, SOMAXCONN) == 0 && getsockname(fd, &address.any, &size) == 0) {
        *port = ntohs(address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port);
        return fd;
    }
    error_errno(err, "cannot serve HTTP on %s, port %u", host, *port);
    if (fd >= 0)
        close(fd);
    return -1;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **socket,
                          enum MHD_ConnectionNotificationCode code)
{
    struct http *http = context;

    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        int fd = mhd.MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;

        *socket = open_sockets_add(&http->sockets, fd);
    } else {
        open_sockets_remove(&http->sockets, *socket);
        http_schedule(http); /* At its limit libmicrohttpd stops listening, and starts again only in a later turn. */
    }
}

static bool start_serving(struct http *http, int fd, struct error *err)
{
    http->daemon = mhd.MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, request_on_data, http,
                                        MHD_OPTION_LISTEN_SOCKET, fd,                                   //
                                        MHD_OPTION_NOTIFY_COMPLETED, request_on_completed, http,        //
                                        MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,              //
                                        MHD_OPTION_CONNECTION_LIMIT, open_sockets_init(&http->sockets), //
                                        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)CONNECTION_TIMEOUT_S,  //
                                        MHD_OPTION_END);
    if (!http->daemon)
        return error_errno(err, "cannot start the HTTP server");
    uv_poll_init(&http->server->loop, &http->poll,
                 mhd.MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    http->poll.data = http;
    uv_poll_start(&http->poll, UV_READABLE, on_ready);
    uv_timer_start(&http->housekeeping, keep_house, HOUSEKEEPING_MS, HOUSEKEEPING_MS);
    return true;
}

/* On the port that open pages and bookmarks know, if it can. If that is taken, whoever has it may be sent their tokens.
 */
bool http_listen(struct http *http, struct error *err)
{
    const struct config *config = http->server->config;
    unsigned port = config->http_port ? config->http_port : http->sessions.port;

    if (http->daemon)
        return true;
    if (http->stopping || strcmp(address_of(config), "off") == 0)
        return error_set(err, http->stopping ? "the daemon is stopping" : "HTTP is switched off: http_address is off");
    int fd = open_listener(address_of(config), &port, err);
    if (fd < 0 || port != http->sessions.port)
        sessions_expire(&http->sessions, true);
    if (fd < 0 && !config->http_port) {
        port = 0;
        fd = open_listener(address_of(config), &port, err);
    }
    if (fd < 0 || !start_serving(http, fd, err))
        return false;
    sessions_set_port(&http->sessions, port);
    log_line("serving HTTP on %s, port %u", address_of(config), port);
    return true;
}

static void on_sessions_loaded(struct web_sessions *sessions)
{
    struct http *http = CONTAINER_OF(sessions, struct http, sessions);
    struct error err;

    if (http->stopping)
        return;
    sessions_expire(sessions, false);
    if ((http->server->config->http_port || !TAILQ_EMPTY(&sessions->all)) && !http_listen(http, &err))
        log_line("%s", err.text);
}

bool http_load_library(struct error *err)
{
    return LIBRARY_LOAD(mhd, SONAME_microhttpd, MHD_FUNCTIONS, err);
}

struct http *http_create(struct server *server)
{
    const struct config *config = server->config;
    struct http *http = xcalloc(1, sizeof *http);

    http->server = server;
    http->hosts = xasprintf("%s %s", config->http_hosts ? config->http_hosts : "", address_of(config));
    uv_timer_init(&server->loop, &http->turn);
    uv_timer_init(&server->loop, &http->housekeeping);
    http->turn.data = http->housekeeping.data = http;
    readers_init(&http->readers, &server->loop);
    sessions_init(&http->sessions, server->store, on_sessions_loaded);
    return http;
}

void http_stop(struct http *http)
{
    struct exchange *exchange;

    if (!http)
        return;
    http->stopping = true;
    uv_close((uv_handle_t *)&http->turn, NULL);
    uv_close((uv_handle_t *)&http->housekeeping, NULL);
    if (!http->daemon)
        return;
    /* libmicrohttpd cannot stop while a connection is suspended. */
    LIST_FOREACH (exchange, &http->exchanges, link)
        exchange_end_stream(exchange);
    uv_close((uv_handle_t *)&http->poll, NULL);
    mhd.MHD_stop_daemon(http->daemon);
    http->daemon = NULL;
    readers_review(&http->readers, true);
}

void http_destroy(struct http *http)
{
    if (!http)
        return;
    sessions_fini(&http->sessions);
    free(http->hosts);
    free(http);
}

char *http_url(const struct http *http)
{
    const char *host = address_of(http->server->config);

    if (strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0)
        host = "localhost";
    return xasprintf(strchr(host, ':') ? "http://[%s]:%u" : "http://%s:%u", host, http->sessions.port);
}
