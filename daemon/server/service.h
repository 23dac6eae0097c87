/* service.h - how a shared daemon comes to run as the service's account with no privilege, beside its spawner.
 *
 * It starts either as root, or as that account with the spawner's three capabilities, as systemd gives them. All of
 * this happens before any thread exists and before anything is read from a client.
 */
#pragma once

#include "server/config.h"
#include "server/daemon_files.h"

struct service {
    int listener, spawner;
};

/* Locks the state folder as the account, listens unless `service->listener` is a socket already, starts the spawner and
 * gives up every privilege. Call daemon_files_release after a failure too. */
bool service_establish(struct service *service, const struct config *config, struct daemon_files *files,
                       struct error *err);
