/* loop.h - the daemon's libuv loop: it listens, answers signals, and keeps house twice a second. */
#pragma once

#include "server/server.h"

/* Opens the store, listens unless the service has a listener, and takes up unfinished jobs. A daemon that was started
 * on demand leaves when it is idle. Call server_run after a failure too, to release what was set up. */
bool server_start(struct server *server, const struct invocation *invocation, struct config *config,
                  struct daemon_files *files, struct service service, struct error *err);
/* Serves until it is stopped, and releases everything. */
void server_run(struct server *server);
