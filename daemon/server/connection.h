/* connection.h - the front end for the Unix socket: a caller whose identity the kernel tells. Loop thread only. */
#pragma once

#include "server/server.h"

/* What one user's connections may hold in half-received requests and unread answers, together. */
enum { USER_BUFFERED_BYTES_MAX = 256 << 20 };

void connection_accept(struct server *server, uv_stream_t *listener);
/* Closes those that are past that limit, or whose users are no longer served. */
void connections_review(struct server *server);
void connections_close(struct server *server);
