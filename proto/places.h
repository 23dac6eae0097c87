/* places.h - how a client and a private daemon find each other.
 *
 * The state folder is the meeting point. Its lock file is held by the one daemon that uses the folder,
 * and names that daemon's socket, so a client without $XDG_RUNTIME_DIR (cron) still finds it.
 * Returned texts are on the heap.
 */
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "base/error.h"

#define SYSTEM_SOCKET "/run/drift/drift.sock"
/* Holds the socket's path and a newline. */
#define STATE_LOCK_NAME "driftd.lock"
#define STATE_LOG_NAME "driftd.log"

/* A daemon that a client starts writes one of these to this descriptor, or else why it cannot start. */
enum { STARTUP_FD = 3 };
#define STARTUP_READY "ready"
#define STARTUP_LOCKED "locked"

/* $<variable>/drift if that is absolute, else ~/<in_home>/drift. NULL for a user without a home. */
char *place_in_home(const char *variable, const char *in_home);

/* The folder of the user's histories, which holds the state folders too. NULL for a user without a home. */
char *place_histories(void);

/* Creates the user's state folder for this host and mount namespace. Where the home cannot be written,
 * it lies beside the socket and `has_no_home` is set. */
char *place_state_folder(bool *has_no_home, struct error *err);

/* A path for the socket of the daemon with this state folder, in a folder that only the user can enter:
 * under $XDG_RUNTIME_DIR if it is usable and `use_runtime_dir`, else a temporary one. */
char *place_socket(const char *state_folder, bool use_runtime_dir, struct error *err);

bool socket_address(struct sockaddr_un *address, const char *path, struct error *err);
/* A blocking socket, or -1. */
int socket_connect(const char *path, struct error *err);
/* Who is at the other end, according to the kernel. */
bool socket_peer(int fd, uid_t *uid);

/* Opens /dev/null for each standard descriptor that is closed, or else a socket would get its number and its text. */
void descriptors_fill_standard(void);
