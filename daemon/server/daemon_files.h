/* daemon_files.h - what a daemon occupies in the file system: a state folder under its lock, and a socket.
 *
 * Every call may block, so none is for the loop's thread while it serves.
 */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

struct daemon_files {
    char *state_dir, *lock_path, *socket; /* Absolute. */
    bool socket_is_fixed;                 /* The user chose it. */
    bool socket_is_lent;                  /* By systemd, who removes it. */
    bool client_retries;                  /* So a taken lock is not waited for. */
    int lock_fd;
    struct stat lock_status, socket_status;
};

/* Creates and locks the folder. If another daemon has it, err->errno_value is EWOULDBLOCK. `socket` may be NULL for
 * the usual place. `files` starts with lock_fd at -1. Call daemon_files_release after a failure too. */
bool daemon_files_lock(struct daemon_files *files, const char *state_dir, const char *socket, struct error *err);
/* Removes the socket if it is still ours, and gives up the lock. */
void daemon_files_release(struct daemon_files *files);

/* Returns a listening socket, and names it in the lock file; -1 on failure. It may change files->socket: one that
 * went with $XDG_RUNTIME_DIR at a logout is bound again in a temporary folder. */
int daemon_files_listen(struct daemon_files *files, struct error *err);
/* In its place, for a socket that is listening already. */
bool daemon_files_adopt(struct daemon_files *files, int listener, struct error *err);

bool daemon_files_state_is_gone(const struct daemon_files *files);
bool daemon_files_socket_is_gone(const struct daemon_files *files);
