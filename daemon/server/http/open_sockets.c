#include "server/http/open_sockets.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/alloc.h"

enum { CONNECTIONS_MAX = 4096 };

struct open_socket {
    TAILQ_ENTRY(open_socket) link;
    int fd;
    bool is_idle, is_closing;
};

unsigned open_sockets_init(struct open_sockets *sockets)
{
    struct rlimit files = {.rlim_cur = RLIM_INFINITY};

    getrlimit(RLIMIT_NOFILE, &files);
    unsigned limit = (unsigned)MIN(CONNECTIONS_MAX, files.rlim_cur / 4); /* The socket and runners need the rest. */
    *sockets = (struct open_sockets){.most = limit - limit / 4};
    TAILQ_INIT(&sockets->idle);
    return limit;
}

static void set_idle(struct open_sockets *sockets, struct open_socket *socket, bool is_idle)
{
    if (socket->is_idle)
        TAILQ_REMOVE(&sockets->idle, socket, link);
    socket->is_idle = is_idle && !socket->is_closing;
    if (socket->is_idle)
        TAILQ_INSERT_TAIL(&sockets->idle, socket, link);
}

static void stop_counting(struct open_sockets *sockets, struct open_socket *socket)
{
    sockets->count -= !socket->is_closing;
    socket->is_closing = true;
    set_idle(sockets, socket, false);
}

struct open_socket *open_sockets_add(struct open_sockets *sockets, int fd)
{
    struct open_socket *oldest = TAILQ_FIRST(&sockets->idle), *socket = xcalloc(1, sizeof *socket);

    if (++sockets->count > sockets->most && oldest) {
        shutdown(oldest->fd, SHUT_RDWR);
        stop_counting(sockets, oldest);
    }
    socket->fd = fd;
    set_idle(sockets, socket, true);
    return socket;
}

void open_sockets_remove(struct open_sockets *sockets, struct open_socket *socket)
{
    stop_counting(sockets, socket);
    free(socket);
}

void open_sockets_protect(struct open_sockets *sockets, struct open_socket *socket, bool protected)
{
    set_idle(sockets, socket, !protected);
}
