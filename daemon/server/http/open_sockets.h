/* open_sockets.h - the open HTTP connections, and which of them must go when there are too many.
 *
 * Anyone on the machine can connect and say nothing. So when there are too many, each new one ends the oldest
 * connection that has no signed request under way, and those are limited for each user. Loop thread only.
 */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

/* Start with open_sockets_init. */
struct open_sockets {
    TAILQ_HEAD(, open_socket) idle; /* Oldest first. */
    unsigned count, most;
};

/* Returns the limit for libmicrohttpd, which is higher, since a connection takes a moment to go. */
unsigned open_sockets_init(struct open_sockets *sockets);
/* What it returns stands for the connection in the other two. A protected one is never closed to make room. */
struct open_socket *open_sockets_add(struct open_sockets *sockets, int fd);
void open_sockets_remove(struct open_sockets *sockets, struct open_socket *socket);
void open_sockets_protect(struct open_sockets *sockets, struct open_socket *socket, bool protected);
