/* http.h - the HTTP front end: the dashboard and its API, by libmicrohttpd on the daemon's loop.
 *
 * It listens from the start if a port is configured or a stored token is still good, and otherwise from the first
 * login. Loop thread only.
 */
#pragma once

#include "server/caller.h"

struct http;

/* Blocks, so it is for start-up. */
bool http_load_library(struct error *err);
/* Once the store is open. */
struct http *http_create(struct server *server);
/* Does nothing if it listens already. */
bool http_listen(struct http *http, struct error *err);
/* Where it listens, on the heap. */
char *http_url(const struct http *http);
/* Closes every connection and ends every reader. Both take NULL; the second is for when the loop has ended. */
void http_stop(struct http *http);
void http_destroy(struct http *http);
