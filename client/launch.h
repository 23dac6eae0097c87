/* launch.h - starting the user's private daemon, and finding it again. Returned texts are on the heap. */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum launch_result { LAUNCH_READY, LAUNCH_LOCKED, LAUNCH_FAILED };

/* Starts driftd apart from this process in every way, and waits until it listens. LAUNCH_LOCKED means that another
 * daemon has the state folder: one that is starting, leaving, or about to replace a lost socket. */
enum launch_result launch_daemon(const char *state_dir, struct error *err);

/* The socket that the state folder's daemon has, or last had. NULL if none is named. */
char *launch_find_socket(const char *state_dir);

/* When the driftd that launch_daemon would start was built; 0 if there is none. */
int64_t launch_built_ms(void);

/* Whether a daemon has the state folder, reachable or not. */
bool launch_is_locked(const char *state_dir);

/* driftd: beside this program's real file, whatever link it was called by; else on PATH. NULL if there is none. */
char *launch_find_program(struct error *err);

/* Where this program lies, on the heap. NULL if that cannot be told. */
char *launch_own_folder(void);
