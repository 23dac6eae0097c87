/* crowd.h - the open HTTP connections, and which of them must go when there are too many.
 *
 * Anyone on the machine can connect and say nothing. So when the crowd is full, each newcomer ends the oldest
 * connection that has no signed request under way, and those are limited for each user. Loop thread only.
 */
#pragma once

#include <microhttpd.h>
#include <stdbool.h>
#include <sys/queue.h>

/* Start with crowd_init. */
struct crowd {
    TAILQ_HEAD(, visitor) idle; /* Oldest first. */
    unsigned count, most;
};

/* Returns the limit for libmicrohttpd, which is higher, since a connection takes a moment to go. */
unsigned crowd_init(struct crowd *crowd);
/* The visitor must become the connection's socket context. */
struct visitor *crowd_enter(struct crowd *crowd, struct MHD_Connection *connection);
void crowd_leave(struct crowd *crowd, struct visitor *visitor);
void crowd_protect(struct crowd *crowd, struct MHD_Connection *connection, bool protected);
