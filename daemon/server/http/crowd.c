#include "server/http/crowd.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "server/http/exchange.h"

enum { CONNECTIONS_MAX = 4096 };

struct visitor {
    TAILQ_ENTRY(visitor) link;
    int fd;
    bool is_idle, is_leaving;
};

unsigned crowd_init(struct crowd *crowd)
{
    struct rlimit files = {.rlim_cur = RLIM_INFINITY};

    getrlimit(RLIMIT_NOFILE, &files);
    unsigned limit = (unsigned)MIN(CONNECTIONS_MAX, files.rlim_cur / 4); /* The socket and runners need the rest. */
    *crowd = (struct crowd){.most = limit - limit / 4};
    TAILQ_INIT(&crowd->idle);
    return limit;
}

static void set_idle(struct crowd *crowd, struct visitor *visitor, bool is_idle)
{
    if (visitor->is_idle)
        TAILQ_REMOVE(&crowd->idle, visitor, link);
    visitor->is_idle = is_idle && !visitor->is_leaving;
    if (visitor->is_idle)
        TAILQ_INSERT_TAIL(&crowd->idle, visitor, link);
}

static void see_out(struct crowd *crowd, struct visitor *visitor)
{
    crowd->count -= !visitor->is_leaving;
    visitor->is_leaving = true;
    set_idle(crowd, visitor, false);
}

struct visitor *crowd_enter(struct crowd *crowd, struct MHD_Connection *connection)
{
    struct visitor *oldest = TAILQ_FIRST(&crowd->idle), *visitor = xcalloc(1, sizeof *visitor);

    if (++crowd->count > crowd->most && oldest) {
        shutdown(oldest->fd, SHUT_RDWR);
        see_out(crowd, oldest);
    }
    visitor->fd = mhd.MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    set_idle(crowd, visitor, true);
    return visitor;
}

void crowd_leave(struct crowd *crowd, struct visitor *visitor)
{
    see_out(crowd, visitor);
    free(visitor);
}

void crowd_protect(struct crowd *crowd, struct MHD_Connection *connection, bool protected)
{
    set_idle(crowd, mhd.MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context,
             !protected);
}
