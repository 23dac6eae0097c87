/* premises.h - what a daemon occupies in the file system: a state folder under its lock, and a socket.
 *
 * Every call may block, so none is for the loop's thread while it serves.
 */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

struct premises {
    char *state_dir, *lock_path, *socket; /* Absolute. */
    bool socket_is_fixed;                 /* The user chose it. */
    bool socket_is_lent;                  /* By systemd, who removes it. */
    bool client_retries;                  /* So a taken lock is not waited for. */
    int lock_fd;
    struct stat lock_status, socket_status;
};

/* Creates and locks the folder. If another daemon has it, err->errno_value is EWOULDBLOCK. `socket` may be NULL for
 * the usual place. `premises` starts with lock_fd at -1. Call premises_leave after a failure too. */
bool premises_occupy(struct premises *premises, const char *state_dir, const char *socket, struct error *err);
/* Removes the socket if it is still ours, and gives up the lock. */
void premises_leave(struct premises *premises);

/* Returns a listening socket, and names it in the lock file; -1 on failure. It may change premises->socket: one that
 * went with $XDG_RUNTIME_DIR at a logout is bound again in a temporary folder. */
int premises_listen(struct premises *premises, struct error *err);
/* In its place, for a socket that is listening already. */
bool premises_adopt(struct premises *premises, int listener, struct error *err);

bool premises_state_is_gone(const struct premises *premises);
bool premises_socket_is_gone(const struct premises *premises);
